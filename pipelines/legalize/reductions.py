"""Reductions over axes and over windows."""

import math
from functools import partial

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.reductions import identity
from netkiln.dialect.spans import Span
from netkiln.pipelines.emit.register import combine
from netkiln.pipelines.legalize.loops import (
    Read,
    Subscripts,
    extent_of,
    loop_variables,
    reduce_over,
    sum_over,
)
from netkiln.pipelines.legalize.lowering import LOWERINGS, in_memory
from netkiln.pipelines.legalize.rounds import reduce_in_rounds
from netkiln.pipelines.passes.decomposition import pool_of_a_whole_image
from netkiln.pipelines.passes.layouts import request_channels_last
from netkiln.support import DType, TensorSpec, is_fixed, is_float
from netkiln.support.dtypes import accumulator_dtype

# The lowerings of windowed ops know one layout.
LOWERINGS.on(ops.Windowed)(request_channels_last)
LOWERINGS.on(ops.Pool)(pool_of_a_whole_image)


@LOWERINGS.on(ops.Reduce)
def lower_reduce(b: Builder, op: ops.Reduce) -> Value:
    x, result = op.input, op.infer()
    if not x.size:
        return b.full(result.shape, identity(op.kind, x.dtype), x.dtype)
    if op.kind == "sum" and is_float(x.dtype) and (sums := reduce_in_rounds(b, op)) is not None:
        return sums
    # For CUDA, IREE cannot distribute a reduction in symbols that it has fused with a producer.
    if op.kind not in ("max", "min") or not is_fixed(*x.shape):
        x = in_memory(b, x)
    wide = accumulator_dtype(x.dtype)
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    loops = dict(zip([*kept, *sorted(op.axes)], loop_variables(x.rank), strict=True))
    is_blocked = op.kind == "sum" and not is_fixed(*(x.shape[axis] for axis in op.axes))
    combined = sum_over if is_blocked else partial(reduce_over, initial=identity(op.kind, wide))
    reduced = combined(
        b,
        TensorSpec((x.shape[axis] for axis in kept), wide),
        [(x, [loops[axis] for axis in range(x.rank)])],
        loops=len(op.axes),
        step=lambda total, element: combine(op.kind, total, element.convert(wide)),
    )
    return b.reshape(b.cast(reduced, x.dtype), result.shape)


@LOWERINGS.on(ops.Softmax)
def lower_softmax(b: Builder, op: ops.Softmax) -> Value:
    x = b.cast(op.input, accumulator_dtype(op.input.dtype))
    powers = b.exp(x - b.reduce("max", x, [op.axis]))
    return b.cast(powers / b.reduce("sum", powers, [op.axis]), op.input.dtype)


@LOWERINGS.on(ops.Pool)
def lower_pool(b: Builder, op: ops.Pool) -> Value:
    window, dtype = op.window, op.input.dtype
    wide, neutral = accumulator_dtype(dtype), identity(op.reduction, dtype)
    batch, *position, channel = loop_variables(op.input.rank)
    tap = loop_variables(window.rank, op.input.rank)
    image, cell = windowed_read(b, op, neutral, position, tap)
    combined = sum_over if op.reduction == "sum" else partial(reduce_over, initial=neutral)
    pooled = combined(
        b,
        TensorSpec(op.infer().shape, wide),
        [(image, [batch, *cell, channel]), (extent_of(b, window.size, op.input), tap)],
        loops=window.rank,
        step=lambda total, cell, _: combine(op.reduction, total, cell.convert(wide)),
    )
    return b.cast(pooled / _divisors(b, op, wide) if op.kind == "mean" else pooled, dtype)


def _divisors(b: Builder, op: ops.Pool, dtype: DType) -> Value:
    if not op.window.is_padded and not is_fixed(*op.input.shape[1:-1]):
        return b.constant(math.prod(op.window.size), dtype)
    return b.unsqueeze(b.cells_inside(op.window, op.input.shape[1:-1], dtype), -1)


def windowed_read(
    b: Builder, op: ops.Windowed, fill: float, position: Subscripts, tap: Subscripts
) -> Read:
    """A padded image, and where along its spatial axes a cell of the window lies.

    The image is cut to what the window visits. Once IREE has dropped loops of one step, it takes
    an index like `2 * i` to cover its whole axis, and then fails or leaves a producer half done.
    """
    image, subscripts = in_memory(b, b.pad(op.input, op.window.padding, fill)), []
    for at, axis in enumerate(op.window.axes):
        count = axis.positions(op.input.shape[1 + at])
        reach = (count - 1) * axis.stride + axis.span
        if axis.size == 1:
            step, subscript = axis.stride, position[at]
        elif count == 1:
            step, subscript = axis.dilation, tap[at]
        else:
            step, subscript = 1, position[at] * axis.stride + tap[at] * axis.dilation
        image = b.take(image, 1 + at, Span(0, (reach - 1) // step + 1, step))
        subscripts.append(subscript)
    return image, subscripts
