"""Reductions over axes and over windows."""

from netkiln._specs import TensorSpec
from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.ops.reductions import accumulator_dtype, identity
from netkiln.pipelines.legalize.loops import Subscripts, extent_of, loop_variables, reduce_over
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.pipelines.passes.layouts import request_channels_last
from netkiln.pipelines.scalar import combine

# The lowerings of windowed ops know one layout.
LOWERINGS.on(ops.Windowed)(request_channels_last)


@LOWERINGS.on(ops.Reduce)
def lower_reduce(b: Builder, op: ops.Reduce) -> Value:
    x, result = op.input, op.infer()
    if not x.size:
        return b.full(result.shape, identity(op.kind, x.dtype), x.dtype)
    wide = accumulator_dtype(x.dtype)
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    loops = dict(zip([*kept, *sorted(op.axes)], loop_variables(x.rank), strict=True))
    reduced = reduce_over(
        b,
        TensorSpec((x.shape[axis] for axis in kept), wide),
        [(x, [loops[axis] for axis in range(x.rank)])],
        loops=len(op.axes),
        initial=identity(op.kind, wide),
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
    padded = b.pad(op.input, window.padding, neutral)
    pooled = reduce_over(
        b,
        TensorSpec(op.infer().shape, wide),
        [
            (padded, [batch, *under_window(window, position, tap), channel]),
            (extent_of(b, window.size, op.input), tap),
        ],
        loops=window.rank,
        initial=neutral,
        step=lambda total, cell, _: combine(op.reduction, total, cell.convert(wide)),
    )
    return b.cast(pooled / op.cell_counts() if op.kind == "mean" else pooled, dtype)


def under_window(window: Window, position: Subscripts, tap: Subscripts) -> Subscripts:
    """Where a cell of the window lies in the padded image."""
    return [
        at * axis.stride + cell * axis.dilation
        for axis, at, cell in zip(window.axes, position, tap, strict=True)
    ]
