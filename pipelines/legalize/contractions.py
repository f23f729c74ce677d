"""Convolution and matrix multiplication."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.contractions import Convolving, Multiplying, Spreading
from netkiln.pipelines.emit.register import Register
from netkiln.pipelines.legalize.loops import loop_variables, sum_over
from netkiln.pipelines.legalize.lowering import LOWERINGS, in_memory
from netkiln.pipelines.legalize.reductions import windowed_read
from netkiln.pipelines.passes.decomposition import transposed_as_convolution
from netkiln.support import DType, TensorSpec
from netkiln.support.dtypes import accumulator_dtype

# Takes the sum so far, an element of each factor, and one of each `per_channel` vector.
Step: TypeAlias = Callable[..., Register]

LOWERINGS.on(Spreading)(transposed_as_convolution)


@LOWERINGS.on(ops.Conv)
def lower_conv(b: Builder, op: ops.Conv) -> Value:
    wide = accumulator_dtype(op.input.dtype)
    return _finish(b, op, convolve(b, op, wide, _multiply_add(wide)))


@LOWERINGS.on(ops.Matmul)
def lower_matmul(b: Builder, op: ops.Matmul) -> Value:
    wide = accumulator_dtype(op.lhs.dtype)
    return _finish(b, op, multiply(b, op, wide, _multiply_add(wide)))


def _multiply_add(dtype: DType) -> Step:
    return lambda total, lhs, rhs: total + lhs.convert(dtype) * rhs.convert(dtype)


def _finish(b: Builder, op: ops.Fusing, sums: Value) -> Value:
    if op.bias is not None:
        sums += b.along(b.cast(op.bias, sums.dtype), -1, sums.rank)
    if op.residual is not None:
        sums += b.cast(op.residual, sums.dtype)
    return b.cast(b.clamp(sums, *op.clamp), op.infer().dtype)


def convolve(
    b: Builder,
    op: Convolving,
    dtype: DType,
    step: Step,
    per_channel: Sequence[Value] = (),
    padding: float = 0,
) -> Value:
    """Groups are an axis of their own. IREE drops whichever channel axes have size 1."""
    window, shape = op.window, op.convolved_shape()
    if not op.filter.size:
        return b.full(shape, 0, dtype)
    *taps, inputs, outputs = op.filter.shape
    weights = b.reshape(op.filter, (*taps, inputs, op.groups, outputs // op.groups))
    batch, *position, group, output = loop_variables(window.rank + 3)
    *tap, input = loop_variables(window.rank + 1, window.rank + 3)
    image, cell = windowed_read(b, op, padding, position, tap)
    image = b.reshape(image, (*image.shape[:-1], op.groups, inputs))
    sums = sum_over(
        b,
        TensorSpec((*shape[:-1], *weights.shape[-2:]), dtype),
        [
            (image, [batch, *cell, group, input]),
            (weights, [*tap, input, group, output]),
            *((b.reshape(vector, weights.shape[-2:]), [group, output]) for vector in per_channel),
        ],
        loops=window.rank + 1,
        step=step,
    )
    return b.reshape(sums, shape)


def multiply(
    b: Builder, op: Multiplying, dtype: DType, step: Step, per_channel: Sequence[Value] = ()
) -> Value:
    result = TensorSpec(op.product_shape(), dtype)
    if not op.lhs.size:
        return b.full(result.shape, 0, dtype)
    *batch, row, column, inner = loop_variables(op.lhs.rank + 1)
    rhs_batch = batch if op.rhs.rank > 2 else []
    # One factor in memory is enough, so that packed weights still unpack inside the loop.
    lhs = in_memory(b, op.lhs)
    rhs = op.rhs if op.lhs.constant is None else in_memory(b, op.rhs)
    reads = [(lhs, [*batch, row, inner]), (rhs, [*rhs_batch, inner, column])]
    reads += [(vector, [column]) for vector in per_channel]
    return sum_over(b, result, reads, loops=1, step=step)
