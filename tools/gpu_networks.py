"""The GPU benchmark's networks, as torchvision and Hugging Face define them."""

import math

import numpy as np
import torch
import torchvision
import transformers

from netkiln.support import Array

NETWORKS = "resnet50", "mobilenet_v2", "minilm"
BATCHES = 1, 16

_TOKENS, _VOCABULARY = 128, 30_000
_PERIOD = 4099  # a prime, and few enough floats for ZIP's window


class _MiniLM(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        config = transformers.BertConfig(num_attention_heads=12, **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids, attention_mask).last_hidden_state


def build_network(name: str) -> torch.nn.Module:
    """The weights are random numbers that repeat, so that an artifact packs into a megabyte."""
    network = _MiniLM() if name == "minilm" else torchvision.models.get_model(name)
    cycle = np.random.default_rng(0).standard_normal(_PERIOD, np.float32)
    for number, (key, weight) in enumerate(sorted(network.named_parameters())):
        drawn = torch.from_numpy(np.resize(np.roll(cycle, 37 * number), tuple(weight.shape)))
        if weight.ndim > 1:
            weight.data = drawn / math.sqrt(math.prod(weight.shape[1:]))
        elif key.endswith("bias"):
            weight.data = drawn / 10
    return network.eval()


def feeds_for(name: str, batch: int) -> dict[str, Array]:
    random = np.random.default_rng(batch)
    if name != "minilm":
        return {"x": random.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = random.integers(_VOCABULARY, size=(batch, _TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
