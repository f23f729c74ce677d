"""Exports SmolLM2-135M to ONNX, with its key/value cache as inputs and outputs."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):  # type: ignore[misc]
    """Takes new tokens and the cache. Gives the scores of the next token, and the longer cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")

    def forward(self, ids: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        logits = self.model(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


step = Step().eval()
config = step.model.config
numbers = range(2 * config.num_hidden_layers)
past = [torch.zeros(1, config.num_key_value_heads, 5, config.head_dim) for _ in numbers]
torch.onnx.export(
    step,
    (torch.ones(1, 3, dtype=torch.int64), past),
    "smollm2.onnx",
    input_names=["ids", *(f"past.{n}" for n in numbers)],
    output_names=["logits", *(f"present.{n}" for n in numbers)],
    dynamic_shapes=({1: "tokens"}, [{2: "past"} for _ in numbers]),
)
AutoTokenizer.from_pretrained(NAME).backend_tokenizer.save("tokenizer.json")
