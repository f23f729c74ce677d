"""Positions within windows, and the reverse of pooling."""

import math

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.ops.reductions import identity
from netkiln.dialect.window import WindowAxis
from netkiln.importers import compositions as c
from netkiln.importers.nnef import windows
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.pooling import pool
from netkiln.importers.nnef.registry import operation
from netkiln.importers.nnef.windows import IDENTITY, Sliding
from netkiln.support import Array, require
from netkiln.support.limits import check_computed


@operation
def argmax_pool(b: NnefBuilder, input: Value, size: Ints, sliding: Sliding) -> Value:
    require(not b.is_tract, "tract numbers these positions differently, which is not supported")
    axes = windows.window_axes(input.shape, size, sliding)
    fill = identity("max", input.dtype) if sliding.border == "ignore" else 0
    x, axes = windows.with_borders(b, input, axes, sliding.border, fill)
    shape = [axis.positions(extent) for axis, extent in zip(axes, x.shape, strict=True)]
    at, taps = 0, []
    for axis in axes:
        if axis != IDENTITY:
            x = windows.unfolded(b, x, at, axis)
            taps.append(at := at + 1)
        at += 1
    best = c.extreme_position(b, x, taps, largest=True)
    return b.cast(b.reshape(best, shape), b.integer)


@operation
def max_pool_with_index(
    b: NnefBuilder, input: Value, size: Ints, sliding: Sliding
) -> tuple[Value, Value]:
    return pool("max", b, input, size, sliding), argmax_pool(b, input, size, sliding)


@operation
def sample(b: NnefBuilder, input: Value, index: Value, size: Ints, sliding: Sliding) -> Value:
    axes = windows.window_axes(input.shape, size, sliding)
    x, axes = windows.with_borders(b, input, axes, sliding.border, fill=0)
    shape = tuple(axis.positions(extent) for axis, extent in zip(axes, x.shape, strict=True))
    require(index.shape == shape, f"the index must have the shape {shape}, but is {index}")
    index = c.checked_indices(b, index, math.prod(size), wrap=False)
    pitches = [math.prod(x.shape[at + 1 :]) for at in range(x.rank)]
    steps = [axis.dilation * pitch for axis, pitch in zip(axes, pitches, strict=True)]
    check_computed(x.rank, *size)
    offsets = np.tensordot(np.array(steps, np.int64), np.indices(size), 1).ravel()
    places = b.gather(b.constant(offsets), index)
    for at, (axis, pitch) in enumerate(zip(axes, pitches, strict=True)):
        places += c.positions(b, index, at) * (axis.stride * pitch)
    return b.gather(b.reshape(x, [x.size]), places)


@operation
def desample(
    b: NnefBuilder,
    input: Value,
    index: Value,
    size: Ints,
    sliding: Sliding,
    output_shape: Ints = (),
) -> Value:
    """Each result cell sums the inputs whose windows cover it, and whose index points at it."""
    require(sliding.border in ("constant", "ignore"), "the border must be 'constant'")
    require(index.shape == input.shape, f"the index {index} does not fit the input {input}")
    axes, shape = windows.reverse_axes(input.shape, size, sliding, output_shape)
    index = c.checked_indices(b, index, math.prod(size), wrap=False)
    at, summed = 0, []
    for number, (axis, extent) in enumerate(zip(axes, shape, strict=True)):
        if axis != IDENTITY:
            positions, valid, taps = _contributions(axis, extent)
            input, index = (
                windows.gathered(b, x, at, positions, valid, sliding.border) for x in (input, index)
            )
            trailing = (1,) * (index.rank - at - 2)
            index -= taps.reshape(taps.shape + trailing) * math.prod(size[number + 1 :])
            summed.append(at := at + 1)
        at += 1
    return b.reduce("sum", b.select(b.equal(index, 0), input, 0), summed, keep=False)


@operation
def debox(
    b: NnefBuilder,
    input: Value,
    size: Ints,
    sliding: Sliding,
    output_shape: Ints = (),
    normalize: bool = False,
) -> Value:
    require(not (b.is_tract and normalize), "tract ignores normalize; divide explicitly")
    axes, shape = windows.reverse_axes(input.shape, size, sliding, output_shape)
    for at, (axis, extent) in enumerate(zip(axes, shape, strict=True)):
        if axis != IDENTITY:
            positions, valid, _ = _contributions(axis, extent)
            if positions.shape[1] == 1:  # a plain look-up, which can inherit a layout
                input = windows.gathered(b, input, at, positions[:, 0], valid[:, 0], sliding.border)
            else:
                cells = windows.gathered(b, input, at, positions, valid, sliding.border)
                input = b.reduce("sum", cells, [at + 1], keep=False)
    return input / math.prod(size) if normalize else input


def _contributions(axis: WindowAxis, extent: int) -> tuple[Array, Array, Array]:
    """As `windows.sources`, without the columns that no position needs, and with their taps."""
    positions, valid = windows.sources(axis, extent)
    taps = np.argsort(~valid, axis=1, stable=True)[:, : max(valid.sum(1).max(), 1)]
    return np.take_along_axis(positions, taps, 1), np.take_along_axis(valid, taps, 1), taps
