"""Adding, dropping and merging axes."""

import math
from collections.abc import Collection, Iterable

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.support import require


def distinct_axes(axes: Collection[int], rank: int) -> set[int]:
    distinct = {normalize_axis(axis, rank) for axis in axes}
    require(len(distinct) == len(axes), f"the axes {axes} repeat")
    return distinct


def squeeze(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    dropped = {normalize_axis(axis, x.rank) for axis in axes}
    for axis in dropped:
        require(x.shape[axis] == 1, f"the axes {sorted(dropped)} of {x} are not all of size 1")
    return b.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def unsqueeze(b: Builder, x: Value, axes: Collection[int]) -> Value:
    """The axes are those of the result."""
    rank = x.rank + len(axes)
    added, sizes = distinct_axes(axes, rank), iter(x.shape)
    return b.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def pick(b: Builder, x: Value, axis: int, position: int) -> Value:
    """One position along an axis, without that axis."""
    return squeeze(b, b.slice(x, axis, position, position + 1), [axis])


def axis_or_flattened(b: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """No axis stands for the only one of the flattened tensor, as in NumPy."""
    return (b.reshape(x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.rank))


def as_matrix(b: Builder, x: Value, axis: int) -> Value:
    """The columns start at `axis`."""
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
