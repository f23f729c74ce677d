"""Sums of codes, in integers on every target, and the unpacking of codes in blocks."""

from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.ops.quantized import Accumulating
from netkiln.pipelines.emit.register import F32, I32, Number, Register
from netkiln.pipelines.legalize.contractions import convolve, multiply
from netkiln.pipelines.legalize.lowering import LOWERINGS


@LOWERINGS.on(ops.QuantizedConv)
def lower_conv(b: Builder, op: ops.QuantizedConv) -> Value:
    return convolve(b, op, I32, **_accumulation(b, op), padding=op.input_zero_point)


@LOWERINGS.on(ops.QuantizedMatmul)
def lower_matmul(b: Builder, op: ops.QuantizedMatmul) -> Value:
    return multiply(b, op, I32, **_accumulation(b, op))


def _accumulation(b: Builder, op: Accumulating) -> dict[str, Any]:
    zeros = op.weight_zero_points

    def step(total: Register, x: Register, weight: Register, zero: Number = zeros[0]) -> Register:
        return total + (x.convert(I32) - op.input_zero_point) * (weight.convert(I32) - zero)

    return {"step": step, "per_channel": [b.constant(zeros, I32)] if len(set(zeros)) > 1 else []}


@LOWERINGS.on(ops.DequantizeBlocks)
def lower_blocks(b: Builder, op: ops.DequantizeBlocks) -> Value:
    """A mask leaves a code in its place within the byte, and a factor then brings it down."""

    def resized(x: Value, *sizes: int) -> Value:
        return b.reshape(x, with_size(x.shape, op.axis, *sizes))

    blocks = op.scales.shape[op.axis]
    wide = b.cast(resized(op.codes, blocks, op.block * op.bits // 8, 1), I32)
    units = b.along(b.constant(2 ** np.arange(0, 8, op.bits), I32), op.axis + 2, wide.rank)
    codes = b.cast(wide & units * (2**op.bits - 1), F32) * (1 / b.cast(units, F32))
    zeros = 2 ** (op.bits - 1) if op.zero_points is None else resized(op.zero_points, blocks, 1, 1)
    weights = (codes - zeros) * resized(op.scales, blocks, 1, 1)
    whole = b.reshape(weights, with_size(op.codes.shape, op.axis, op.whole_length))
    return b.slice(whole, op.axis, 0, op.length)
