"""The benchmark's rows. Each is a model for netkiln, and the same in ONNX for the peers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnxruntime import quantization

from netkiln.support import Array
from networks import IMAGE_SHAPE, NETWORKS, build_network
from onnx_twin import onnx_twin
from peers import TOLERANCE
from quantizing import quantize_statically

# Where floats are rounded between layers, one that falls the other way changes all later ones.
_ROUNDED_TOLERANCES = {"fp16": 1e-2, "int8": 0.1}
_CALIBRATION_IMAGES = 4


class Row(NamedTuple):
    model: Path
    twin: bytes
    feeds: dict[str, Array]
    tolerance: float = TOLERANCE
    is_quantized: bool = False


def _images(batch: int, seed: int = 0) -> dict[str, Array]:
    return {"data": np.random.default_rng(seed).standard_normal((batch, *IMAGE_SHAPE), np.float32)}


def _classifier(name: str, folder: Path, batch: int = 1) -> Row:
    net, logits = build_network(name)
    twin = onnx_twin(net, (batch, *IMAGE_SHAPE), logits)
    return Row(net.save(folder, logits), twin, _images(batch))


def _quantized(name: str, folder: Path) -> Row:
    floats, codes = folder / "float.onnx", folder / "int8.onnx"
    floats.write_bytes(_classifier(name, folder).twin)
    quantization.quant_pre_process(floats, floats, skip_symbolic_shape=True)
    quantize_statically(floats, codes, (_images(1, n) for n in range(_CALIBRATION_IMAGES)))
    return Row(codes, codes.read_bytes(), _images(1), tolerance=0, is_quantized=True)


def _exported(inputs: Path, _: Path) -> Row:
    model, kind = inputs.with_suffix(".onnx"), inputs.stem.rpartition("_")[2]
    tolerance = _ROUNDED_TOLERANCES.get(kind, TOLERANCE)
    return Row(model, model.read_bytes(), dict(np.load(inputs)), tolerance, kind == "int8")


def all_rows(exports: Path) -> dict[str, Callable[[Path], Row]]:
    """Each takes a folder for its files. `exports` is what export_models.py has written."""
    return {
        **{name: partial(_classifier, name) for name in NETWORKS},
        "resnet18_batch8": partial(_classifier, "resnet18", batch=8),
        **{f"{name}_int8": partial(_quantized, name) for name in ("resnet50", "mobilenet_v2")},
        **{inputs.stem: partial(_exported, inputs) for inputs in sorted(exports.glob("*.npz"))},
    }
