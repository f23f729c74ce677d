"""Sums of codes, in integers on every target."""

from typing import Any

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.quantized import Accumulating
from netkiln.pipelines.emit.register import I32, Number, Register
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
