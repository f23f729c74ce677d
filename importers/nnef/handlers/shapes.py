"""Reshaping, joining, cutting and looking up."""

import itertools
from collections.abc import Sequence

from netkiln.dialect import Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints, Padding
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import operation
from netkiln.importers.nnef.windows import Border, extended
from netkiln.support import provably, require
from netkiln.support.limits import unrolled


@operation
def reshape(
    b: NnefBuilder, input: Value, shape: Ints, axis_start: int = 0, axis_count: int = -1
) -> Value:
    """A fixed size of 0 is inherited."""
    stop = input.rank if axis_count == -1 else axis_start + axis_count
    require(0 <= axis_start <= stop <= input.rank, f"{input} has no axes {axis_start} to {stop}")
    sizes = (
        input.shape[normalize_axis(at, input.rank)] if provably(size == 0) else size
        for at, size in enumerate(shape, axis_start)
    )
    return b.reshape(input, (*input.shape[:axis_start], *sizes, *input.shape[stop:]))


@operation
def squeeze(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return c.squeeze(b, input, c.distinct_axes(axes, input.rank))


@operation
def unsqueeze(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return c.unsqueeze(b, input, axes)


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
    unit = extent // sum(ratios)
    return c.split(b, value, axis, [ratio * unit for ratio in ratios])


@operation
def unstack(b: NnefBuilder, value: Value, axis: int) -> list[Value]:
    extent = value.shape[normalize_axis(axis, value.rank)]
    return [c.pick(b, value, axis, position) for position in unrolled(extent)]


@operation
def copy_n(b: NnefBuilder, x: Value, times: int) -> list[Value]:
    require(times >= 0, "times must not be negative")
    return [x for _ in unrolled(times)]


@operation
def slice_(
    b: NnefBuilder, input: Value, axes: Ints, begin: Ints, end: Ints, stride: Ints = ()
) -> Value:
    """An end of 0 means the axis's end, unless there are strides."""
    steps = stride or [1] * len(axes)
    require(len(axes) == len(begin) == len(end) == len(steps), "expected one range per axis")
    require(all(steps), "a stride must not be 0")
    c.distinct_axes(axes, input.rank)
    for axis, first, last, step in zip(axes, begin, end, steps, strict=True):
        extent = input.shape[axis]
        if b.is_tract:  # which cuts first, and then steps through the cut in either direction
            cut = Span.sliced(extent, first, last or None)
            start, length, _ = Span.sliced(cut.length, None, None, step)
            cells = Span(cut.start + start, length, step)
        else:
            last = last or extent * (set(steps) == {1})
            cells = Span.sliced(extent, first, last, step)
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
    return c.repeat(b, input, repeats)


@operation
def gather(b: NnefBuilder, input: Value, indices: Value, axis: int = 0) -> Value:
    extent = input.shape[normalize_axis(axis, input.rank)]
    return b.gather(input, c.checked_indices(b, indices, extent), axis)
