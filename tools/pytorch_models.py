"""Well-known models as PyTorch's users hold them, each with the tensors for one call."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
import torchvision
import transformers

from torch_networks import Network, settle_batch_norms

Example: TypeAlias = tuple[Network, tuple[Any, ...]]

# The smallest of each family, and of each kind of block within one.
_CLASSIFIERS = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet
    inception_v3 maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_large regnet_x_400mf regnet_y_400mf
    resnet18 resnet50 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11_bn
    vit_b_32 wide_resnet50_2"""
_OPTIONS: dict[str, dict[str, Any]] = {
    "convnext_tiny": {"layer_scale": 0.5},  # or its blocks would hardly count
    "googlenet": {"init_weights": False},
    "inception_v3": {"init_weights": False},
}
_TOKENS = 64


def _torchvision(name: str, **options: Any) -> Example:
    """With seeded weights. Some heads start as zeros, which would hide everything."""
    model = torchvision.models.get_model(name, **options)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    network, side = Network(lambda _, x: model(x), model), 299 if "inception" in name else 224
    settle_batch_norms(network, [torch.randn(4, 3, side, side)])
    return network.eval(), (torch.randn(1, 3, side, side),)


def _pretrained(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def _text(kind: str, name: str, *, decodes: bool = False, **options: Any) -> Example:
    model = _pretrained(kind, name)

    def forward(_: Network, ids: Any, mask: Any) -> Any:
        more = {"decoder_input_ids": ids[:, :16]} if decodes else {}
        return model(input_ids=ids, attention_mask=mask, **more, **options).to_tuple()

    ids = torch.randint(1000, 30_000, (1, _TOKENS))
    return Network(forward, model).eval(), (ids, (torch.arange(_TOKENS) < _TOKENS - 5)[None].long())


def _signal(kind: str, name: str, shape: tuple[int, ...], part: str = "") -> Example:
    model = _pretrained(kind, name).get_submodule(part)
    return Network(lambda _, x: model(x).to_tuple(), model).eval(), (torch.randn(shape),)


_decoder = partial(_text, "AutoModelForCausalLM", use_cache=False)

MODELS: dict[str, Callable[[], Example]] = {
    **{x: partial(_torchvision, x, **_OPTIONS.get(x, {})) for x in _CLASSIFIERS.split()},
    **{
        name: partial(_torchvision, name, weights_backbone=None)
        for name in torchvision.models.list_models(torchvision.models.segmentation)
    },
    "bert": partial(_text, "AutoModel", "google-bert/bert-base-uncased"),
    "minilm": partial(_text, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "gpt2": partial(_decoder, "openai-community/gpt2"),
    "smollm2": partial(_decoder, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "t5": partial(
        _text, "AutoModelForSeq2SeqLM", "google-t5/t5-small", decodes=True, use_cache=False
    ),
    "vit": partial(
        _signal, "AutoModelForImageClassification", "google/vit-base-patch16-224", (1, 3, 224, 224)
    ),
    "whisper_encoder": partial(
        _signal, "AutoModel", "openai/whisper-tiny", (1, 80, 3000), "encoder"
    ),
}
