"""Conditions that many shape rules share."""

from collections.abc import Sequence

from netkiln.dialect.value import Value
from netkiln.support import (
    DType,
    Kind,
    NetkilnError,
    Shape,
    TensorSpec,
    is_fixed,
    kind_of,
    provably,
    require,
)
from netkiln.support.limits import check_tensor
from netkiln.support.sizes import measured_in, most, simplified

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


def common_size(lhs: int, rhs: int, problem: str) -> int:
    """Requires them to be equal, and gives the simpler."""
    require(lhs == rhs, problem)
    if is_fixed(lhs) or is_fixed(rhs):
        return lhs if is_fixed(lhs) else rhs
    return min(simplified(lhs), simplified(rhs), key=lambda size: (len(str(size)), str(size)))


def common_shape(lhs: Sequence[int], rhs: Sequence[int], problem: str) -> Shape:
    require(len(lhs) == len(rhs), problem)
    return tuple(common_size(a, b, problem) for a, b in zip(lhs, rhs, strict=True))


def broadcast_shape(*shapes: Shape) -> Shape:
    """A size that can be more than 1 does not broadcast, and must equal what it meets."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        check_tensor(shape)
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if is_one(size) or provably(size == result[axis]):
                continue
            if settles_to_one(result[axis]):
                result[axis] = size
            elif not settles_to_one(size):
                problem = f"shapes {' and '.join(map(str, shapes))} do not broadcast"
                result[axis] = common_size(result[axis], size, problem)
    return TensorSpec(result).shape


def settles_to_one(size: int) -> bool:
    """A size of at most 1, such as that of `x[-1:]`, is required to be 1, and becomes that."""
    if not is_fixed(size) and most(size) <= 1 and not measured_in(size):
        require(size == 1, "an axis that may be empty is used as one of size 1")
    return is_one(simplified(size))


def is_one(size: int) -> bool:
    return is_fixed(size) and size == 1


def check_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")


def normalize_axis(axis: int, rank: int) -> int:
    """Counts a negative axis from the end."""
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """A shape with one axis replaced."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
