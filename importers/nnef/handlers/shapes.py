"""Reshaping, joining, cutting and looking up."""

import itertools
from collections.abc import Sequence

from netkiln._errors import require
from netkiln.dialect import Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions
from netkiln.importers.nnef.arguments import Ints, Padding
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import operation
from netkiln.importers.nnef.windows import Border, extended

_MOST_COPIES = 65_536


@operation
def reshape(
    b: NnefBuilder, input: Value, shape: Ints, axis_start: int = 0, axis_count: int = -1
) -> Value:
    """A size of 0 is inherited."""
    stop = input.rank if axis_count == -1 else axis_start + axis_count
    require(0 <= axis_start <= stop <= input.rank, f"{input} has no axes {axis_start} to {stop}")
    sizes = (
        size or input.shape[normalize_axis(at, input.rank)]
        for at, size in enumerate(shape, axis_start)
    )
    return b.reshape(input, (*input.shape[:axis_start], *sizes, *input.shape[stop:]))


def _distinct(axes: Ints, rank: int) -> set[int]:
    distinct = {normalize_axis(axis, rank) for axis in axes}
    require(len(distinct) == len(axes), f"the axes {axes} repeat")
    return distinct


@operation
def squeeze(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    dropped = _distinct(axes, input.rank)
    return b.reshape(input, (size for at, size in enumerate(input.shape) if at not in dropped))


@operation
def unsqueeze(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    rank = input.rank + len(axes)
    added, sizes = _distinct(axes, rank), iter(input.shape)
    return b.reshape(input, [1 if at in added else next(sizes) for at in range(rank)])


@operation
def transpose(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return b.transpose(input, (*axes, *range(len(axes), input.rank)))


@operation
def concat(b: NnefBuilder, values: Sequence[Value], axis: int) -> Value:
    return b.concat(b.unified(*values), axis)


@operation
def stack(b: NnefBuilder, values: Sequence[Value], axis: int) -> Value:
    return b.stack(b.unified(*values), axis)


@operation
def split(b: NnefBuilder, value: Value, axis: int, ratios: Ints) -> list[Value]:
    extent = value.shape[normalize_axis(axis, value.rank)]
    fits = min(ratios, default=0) > 0 and extent % sum(ratios) == 0
    require(fits, f"an axis of {extent} does not split in the ratios {ratios}")
    ends = itertools.accumulate((ratio * extent // sum(ratios) for ratio in ratios), initial=0)
    return [b.slice(value, axis, *pair) for pair in itertools.pairwise(ends)]


@operation
def unstack(b: NnefBuilder, value: Value, axis: int) -> list[Value]:
    parts = split(b, value, axis, [1] * value.shape[normalize_axis(axis, value.rank)])
    return [squeeze(b, part, [axis]) for part in parts]


@operation
def copy_n(b: NnefBuilder, x: Value, times: int) -> list[Value]:
    require(0 <= times <= _MOST_COPIES, f"times must be from 0 to {_MOST_COPIES}")
    return [x] * times


@operation
def slice_(
    b: NnefBuilder, input: Value, axes: Ints, begin: Ints, end: Ints, stride: Ints = ()
) -> Value:
    """An end of 0 means the axis's end, unless there are strides."""
    steps = stride or [1] * len(axes)
    require(len(axes) == len(begin) == len(end) == len(steps), "expected one range per axis")
    require(all(steps), "a stride must not be 0")
    _distinct(axes, input.rank)
    for axis, first, last, step in zip(axes, begin, end, steps, strict=True):
        extent = input.shape[axis]
        if b.is_tract:  # which cuts first, and then steps through the cut in either direction
            cells = range(extent)[first : last or None][::step]
        else:
            last = last or extent * (set(steps) == {1})
            cells = range(extent)[first:last:step]
        input = b.take(input, axis, cells)
    return input


@operation
def pad(
    b: NnefBuilder, input: Value, padding: Padding, border: Border = "constant", value: float = 0
) -> Value:
    require(len(padding) == input.rank, f"expected one pair of pads per axis of {input}")
    if border == "constant" and min(itertools.chain(*padding), default=0) >= 0:
        return b.pad(input, padding, value)
    for axis, (before, after) in enumerate(padding):
        input = extended(b, input, axis, before, after, border, value)
    return input


@operation
def tile(b: NnefBuilder, input: Value, repeats: Ints) -> Value:
    require(len(repeats) == input.rank, f"expected one count per axis of {input}")
    for axis, times in enumerate(repeats):
        input = compositions.tile(b, input, times, axis)
    return input


@operation
def gather(b: NnefBuilder, input: Value, indices: Value, axis: int = 0) -> Value:
    extent = input.shape[normalize_axis(axis, input.rank)]
    return b.gather(input, compositions.checked_indices(b, indices, extent), axis)
