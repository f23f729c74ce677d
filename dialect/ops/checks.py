"""Conditions that many shape rules share."""

import numpy as np

from netkiln._errors import NetkilnError, require
from netkiln._limits import check_tensor
from netkiln._specs import DType, Shape
from netkiln.dialect.value import Value

# Sets of NumPy's dtype kinds.
FLOATS, INTEGERS, NUMBERS, BOOLEANS, BITS, ANY = "f", "iu", "fiu", "b", "iub", "fiub"
_DESCRIPTIONS = {
    FLOATS: "floating-point values",
    INTEGERS: "integers",
    NUMBERS: "numbers",
    BOOLEANS: "booleans",
    BITS: "integers or booleans",
}


def common_dtype(*values: Value, kinds: str = ANY) -> DType:
    dtype = values[0].dtype
    if any(value.dtype != dtype for value in values):
        raise NetkilnError(f"element types differ: {' and '.join(map(repr, values))}")
    if dtype.kind not in kinds:
        raise NetkilnError(f"expected {_DESCRIPTIONS[kinds]}, not {values[0]}")
    return dtype


def broadcast_shape(*shapes: Shape) -> Shape:
    for shape in shapes:
        check_tensor(shape)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise NetkilnError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def check_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")


def normalize_axis(axis: int, rank: int) -> int:
    """Counts a negative axis from the end."""
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """A shape with one axis replaced."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
