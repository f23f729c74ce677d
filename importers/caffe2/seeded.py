"""Weights drawn from a seed. A predict net has no weight shapes, so they come from a side file."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.schema import NetDef
from netkiln.support import Array, NetkilnError, Shape, TensorSpec, concerning, require
from netkiln.support.files import read_json
from netkiln.support.limits import check_computed

_EXAMPLE = '{"inputs": {"data": [1, 3, 8, 8]}, "weights": {"conv_w": [16, 3, 3, 3]}}'
# (operator, input position) of the vectors that multiply.
_GAINS = {("SpatialBN", 1), ("SpatialBN", 4), ("Mul", 1), ("AffineChannel", 1)}
_INT8_PRODUCTS = "Int8Conv", "Int8FC"  # and those whose names start so


def seeded_init_net(predict: Net, folder: Path) -> tuple[Net, dict[str, TensorSpec]]:
    """An init net of random fills, and the inputs that `shapes.json` lists."""
    inputs, weights = _read_shapes(folder / "shapes.json")
    proto, readers, scales = NetDef(), predict.free_blobs(), _scales(predict)
    summed = {name for op in predict.operators if op.type == "Sum" for name in op.inputs}
    for name in filter(readers.__contains__, weights):
        shape, reader = weights[name].shape, readers[name]
        check_computed(*shape)
        fill = proto.op.add(output=[name])
        fill.arg.add(name="shape", ints=shape)
        if reader.type.startswith(_INT8_PRODUCTS):
            _fill_with_codes(fill, shape, reader, scales[reader])
        elif reader.type.startswith("GenerateProposals") and shape[1:] == (4,):
            fill.type = "GivenTensorFill"
            fill.arg.add(name="values", floats=_anchors(shape[0]).ravel().tolist())
        else:
            fill.type = "UniformFill"
            for bound, number in zip(
                ("min", "max"), _range(shape, name, reader, summed), strict=True
            ):
                fill.arg.add(name=bound, f=number)
    return Net.from_proto(proto), inputs


def _read_shapes(path: Path) -> list[dict[str, TensorSpec]]:
    require(path.exists(), f"seeded weights need their shapes in {path}, as in {_EXAMPLE}")
    listed = read_json(path)
    with concerning(path):
        try:
            sections = listed.get("inputs", {}), listed["weights"]
            return [{name: TensorSpec(shape) for name, shape in s.items()} for s in sections]
        except (AttributeError, KeyError) as error:
            raise NetkilnError(f"expected the form {_EXAMPLE}") from error


def _range(shape: Shape, name: str, reader: Operator, summed: set[str]) -> tuple[float, float]:
    """Keeps activations near unit size, so that timings meet neither denormals nor infinities."""
    gain = 1 if summed.isdisjoint(reader.outputs) else 0.4  # or residuals would pile up
    if any((reader.type, at) in _GAINS for at, blob in enumerate(reader.inputs) if blob == name):
        return 0.6 * gain, gain
    if len(shape) < 2:
        return -0.1, 0.1
    outputs = next((size for size in shape if size > 1), 1)
    bound = gain * math.sqrt(6 * outputs / max(math.prod(shape), 1))
    return -bound, bound


def _anchors(count: int) -> Array:
    """Boxes around the origin, of three proportions and of sides from 32 to 256."""
    sides, stretches = np.geomspace(32, 256, count), np.sqrt(2) ** (np.arange(count) % 3 - 1)
    halves = np.stack([sides * stretches, sides / stretches], 1).round() / 2
    return np.hstack([-halves, halves])


def _scales(net: Net) -> dict[Operator, tuple[float, float]]:
    """Of each operator's first input and of its result. One without `Y_scale` keeps its input's."""
    of_blobs, scales = dict[str, float](), {}
    for op in net.walk():
        given = of_blobs.get(op.inputs[0], 1) if op.inputs else 1
        own = next((arg.f for arg in op.proto.arg if arg.name == "Y_scale" and arg.f > 0), given)
        of_blobs |= dict.fromkeys(op.outputs, own)
        scales[op] = given, own
    return scales


def _fill_with_codes(
    fill: Any, shape: Shape, reader: Operator, scales: tuple[float, float]
) -> None:
    """The scale makes the result's codes spread as the input's do, whatever they stand for."""
    random = np.random.default_rng(zlib.crc32(fill.output[0].encode()))
    if len(shape) < 2:
        fill.type = "Int8GivenIntTensorFill"
        fill.arg.add(name="values", ints=random.integers(-1000, 1000, shape).ravel().tolist())
        return
    depth = shape[0] if reader.type == "Int8ConvTranspose" else math.prod(shape[1:])
    bound = math.sqrt((6 if reader.type.endswith("Relu") else 3) / max(depth, 1))
    fill.type = "Int8GivenTensorFill"
    fill.arg.add(name="values", s=random.integers(1, 256, shape, np.uint8).tobytes())
    fill.arg.add(name="Y_scale", f=bound / 127 * scales[1] / scales[0])
    fill.arg.add(name="Y_zero_point", i=128)
