"""Conditions that many shape rules share."""

import numpy as np

from netkiln.dialect.value import Value
from netkiln.support import DType, Kind, NetkilnError, Shape, kind_of, require
from netkiln.support.limits import check_tensor

_DESCRIPTIONS = {
    Kind.FLOAT: "floating-point values",
    Kind.INTEGER: "integers",
    Kind.NUMBER: "numbers",
    Kind.BOOLEAN: "booleans",
    Kind.BITS: "integers or booleans",
}


def common_dtype(*values: Value, kinds: Kind = Kind.ANY) -> DType:
    dtype = values[0].dtype
    if any(value.dtype != dtype for value in values):
        raise NetkilnError(f"element types differ: {' and '.join(map(repr, values))}")
    if kind_of(dtype) not in kinds:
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
