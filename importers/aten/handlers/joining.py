"""Joining, repeating and rearranging."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import promoted
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions.selection import repeat_positions
from netkiln.support import is_integer, maximum, possibly, require
from netkiln.support.limits import check_computed


@handles("cat concat concatenate")
def concat(b: Builder, parts: list[Value], axis: int = 0) -> Value:
    """An empty vector joins anything."""
    require(parts, "there is nothing to concatenate")
    parts = promoted(b, *parts)
    return b.concat(
        [part for part in parts if part.rank != 1 or possibly(part.size > 0)] or parts, axis
    )


@handles("stack")
def stack(b: Builder, parts: list[Value], axis: int = 0) -> Value:
    return concat(b, [b.unsqueeze(part, axis) for part in parts], axis)


@handles("vstack")
def stack_vertically(b: Builder, parts: list[Value]) -> Value:
    return concat(b, [b.with_rank(part, max(part.rank, 2)) for part in parts])


@handles("hstack")
def stack_horizontally(b: Builder, parts: list[Value]) -> Value:
    parts = [b.with_rank(part, max(part.rank, 1)) for part in parts]
    return concat(b, parts, int(any(part.rank > 1 for part in parts[:1])))


@handles("repeat tile")
def repeat(b: Builder, x: Value, times: Ints) -> Value:
    rank = max(x.rank, len(times))
    return c.repeat(b, b.with_rank(x, rank), [1] * (rank - len(times)) + times)


@handles("repeat_interleave")
def repeat_interleave(
    b: Builder, x: Value, times: int | Value, axis: int | None = None, size: int | None = None
) -> Value:
    x, axis = c.axis_or_flattened(b, x, axis)
    if not isinstance(times, Value):
        require(times >= 0, f"cannot repeat axis {axis} of {x} {times} times")
        shape = with_size(x.shape, axis, x.shape[axis], times)
        repeated = b.broadcast(b.unsqueeze(x, axis + 1), shape)
        return b.reshape(repeated, with_size(x.shape, axis, x.shape[axis] * times))
    require(times.rank <= 1, f"cannot repeat axis {axis} of {x} by {times}")
    counts = b.broadcast(times, [x.shape[axis]])
    return b.gather(x, repeated_positions(b, counts, size), axis)


@handles("repeat_interleave")
def repeated_positions(b: Builder, counts: Value, size: int | None = None) -> Value:
    require(counts.rank == 1 and is_integer(counts.dtype), f"{counts} is no vector of counts")
    if (known := counts.constant) is None:
        positions = b.cast(repeat_positions(b, counts), counts.dtype)
    else:
        require((known >= 0).all(), "a count is negative")
        check_computed(known.sum(dtype=float))
        positions = b.constant(np.arange(known.size).repeat(known), counts.dtype)
    return positions if size is None else b.reshape(positions, [size])


@handles("flip")
def flip(b: Builder, x: Value, axes: Ints) -> Value:
    for axis in axes:
        x = b.take(x, axis, Span.sliced(x.shape[normalize_axis(axis, x.rank)], None, None, -1))
    return x


@handles("roll")
def roll(b: Builder, x: Value, shifts: Ints, axes: Ints) -> Value:
    if not axes:
        return b.reshape(roll(b, b.reshape(x, [x.size]), shifts, [0]), x.shape)
    require(len(shifts) == len(axes), f"the shifts {shifts} do not match the axes {axes}")
    for shift, axis in zip(shifts, axes, strict=True):
        extent = x.shape[normalize_axis(axis, x.rank)]
        cut = -shift % maximum(extent, 1)
        x = b.concat([b.slice(x, axis, cut, extent), b.slice(x, axis, 0, cut)], axis)
    return x


@handles("tril triu")
def triangle(b: AtenBuilder, x: Value, diagonal: int = 0) -> Value:
    return c.triangle(b, x, diagonal, upper=b.operator == "triu")


@handles("pixel_shuffle pixel_unshuffle")
def pixel_shuffle(b: AtenBuilder, x: Value, block: int) -> Value:
    function = c.depth_to_space if b.operator == "pixel_shuffle" else c.space_to_depth
    images = b.reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))
    y = function(b, images, block, channels_first=True)
    return b.reshape(y, x.shape[:-3] + y.shape[1:])


@handles("channel_shuffle")
def channel_shuffle(b: Builder, x: Value, groups: int) -> Value:
    fits = x.rank > 1 and groups > 0 and x.shape[1] % groups == 0
    require(fits, f"the channels of {x} do not form {groups} groups")
    return c.channel_shuffle(b, x, groups, 1)
