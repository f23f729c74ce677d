"""The benchmark's rows. Each is a model for netkiln, and the same in ONNX for the peers."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from netkiln.support import Array
from networks import IMAGE_SHAPE, NETWORKS, build_network
from onnx_twin import onnx_twin

_TOKENS, _VOCABULARY = 128, 30_000
_CALIBRATION_IMAGES = 4


class Row(NamedTuple):
    model: Path
    twin: bytes
    feeds: dict[str, Array]
    is_quantized: bool = False


def _images(batch: int, seed: int = 0) -> dict[str, Array]:
    return {"data": np.random.default_rng(seed).standard_normal((batch, *IMAGE_SHAPE), np.float32)}


def _classifier(name: str, folder: Path, batch: int = 1) -> Row:
    net, logits = build_network(name)
    twin = onnx_twin(net, (batch, *IMAGE_SHAPE), logits)
    return Row(net.save(folder, logits), twin, _images(batch))


class _Calibration:
    def __init__(self) -> None:
        self._images: Iterator[dict[str, Array]] = (
            _images(1, n) for n in range(_CALIBRATION_IMAGES)
        )

    def get_next(self) -> dict[str, Array] | None:
        return next(self._images, None)


def _quantized(name: str, folder: Path) -> Row:
    """In QDQ form, by ONNX Runtime: unsigned activations, and signed weights per channel."""
    floats, codes = folder / "float.onnx", folder / "int8.onnx"
    floats.write_bytes(_classifier(name, folder).twin)
    quantization.quant_pre_process(floats, floats, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        floats, codes, _Calibration(), per_channel=True, activation_type=unsigned
    )
    return Row(codes, codes.read_bytes(), _images(1), is_quantized=True)


def _minilm(_: Path) -> Row:
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(_VOCABULARY, size=(1, _TOKENS))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return Row(model, model.read_bytes(), feeds)


# Each takes a folder for its files.
ROWS: dict[str, Callable[[Path], Row]] = {
    **{name: partial(_classifier, name) for name in NETWORKS},
    "resnet18_batch8": partial(_classifier, "resnet18", batch=8),
    "minilm": _minilm,
    **{f"{name}_int8": partial(_quantized, name) for name in ("resnet50", "mobilenet_v2")},
}
