"""Weights drawn from a seed. A predict net has no weight shapes, so they come from a side file."""

import math
from pathlib import Path

from netkiln.importers.caffe2.net import Net, Operator
from netkiln.importers.caffe2.schema import NetDef
from netkiln.support import NetkilnError, Shape, TensorSpec, concerning, require
from netkiln.support.files import read_json

_EXAMPLE = '{"inputs": {"data": [1, 3, 8, 8]}, "weights": {"conv_w": [16, 3, 3, 3]}}'
# (operator, input position) of the vectors that multiply.
_GAINS = {("SpatialBN", 1), ("SpatialBN", 4), ("Mul", 1), ("AffineChannel", 1)}


def seeded_init_net(predict: Net, folder: Path) -> tuple[Net, dict[str, TensorSpec]]:
    """An init net of random fills, and the inputs that `shapes.json` lists."""
    inputs, weights = _read_shapes(folder / "shapes.json")
    proto, readers = NetDef(), predict.free_blobs()
    for name in filter(readers.__contains__, weights):
        low, high = _range(weights[name].shape, name, readers[name])
        fill = proto.op.add(type="UniformFill", output=[name])
        fill.arg.add(name="shape", ints=weights[name].shape)
        fill.arg.add(name="min", f=low)
        fill.arg.add(name="max", f=high)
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


def _range(shape: Shape, name: str, reader: Operator) -> tuple[float, float]:
    """Keeps activations near unit size, so that timings meet neither denormals nor infinities."""
    if any((reader.type, at) in _GAINS for at, blob in enumerate(reader.inputs) if blob == name):
        return 0.6, 1.0
    if len(shape) < 2:
        return -0.1, 0.1
    outputs = next((size for size in shape if size > 1), 1)
    bound = math.sqrt(6 * outputs / max(math.prod(shape), 1))
    return -bound, bound
