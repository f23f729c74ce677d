"""Quantized ops: 8-bit operands, and integer sums on every target."""

from typing import Any

import numpy as np

from netkiln._mlir import math
from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.quantized import Accumulating
from netkiln.pipelines.legalize.contractions import convolve, multiply
from netkiln.pipelines.legalize.loops import map_elements
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.pipelines.scalar import F32, F64, I32, I64, Number, Scalar, where

_FRACTION_BITS, _HALF_EXPONENT = 23, 126  # of float32; the latter is that of 0.5


@LOWERINGS.on(ops.Quantize)
def lower_quantize(b: Builder, op: ops.Quantize) -> Value:
    def quantize(x: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        if op.offset_first:  # the product of two float32 values is exact in float64
            exact = x.convert(F64) * (scale.like(1) / scale).convert(F64) + zero.convert(F64)
            codes = _nearest(exact.convert(F32), ties_up=op.ties_up)
        else:
            codes = _nearest(x / scale, ties_up=op.ties_up) + zero.convert(F32)
        return _saturate(where(codes.is_nan(), 0, codes), op.zero_point)

    return map_elements(b, op.infer(), op.input, op.scale, op.zero_point, body=quantize)


@LOWERINGS.on(ops.Dequantize)
def lower_dequantize(b: Builder, op: ops.Dequantize) -> Value:
    def dequantize(code: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        return (code.convert(I32) - zero.convert(I32)).convert(F32) * scale

    return map_elements(b, op.infer(), op.input, op.scale, op.zero_point, body=dequantize)


@LOWERINGS.on(ops.Requantize)
def lower_requantize(b: Builder, op: ops.Requantize) -> Value:
    def requantize(total: Scalar, multiplier: Scalar, zero: Scalar) -> Scalar:
        if op.rounding in ("float", "float_ties_up"):
            steps = _nearest(total.convert(F32) * multiplier, ties_up=op.rounding != "float")
        else:
            steps = _fixed_point_product(total, multiplier, twice=op.rounding == "fixed_twice")
        return _saturate(steps + zero.convert(steps.dtype), op.zero_point)

    return map_elements(b, op.infer(), op.input, op.multiplier, op.zero_point, body=requantize)


def _nearest(x: Scalar, *, ties_up: bool) -> Scalar:
    even = x.apply(math.roundeven)
    # Not `x - even`, which LLVM would contract with the product that x is.
    return where(x.equals(even + 0.5) & ~x.equals(even), even + 1, even) if ties_up else even


def _fixed_point_product(total: Scalar, multiplier: Scalar, *, twice: bool) -> Scalar:
    bits, one = multiplier.bitcast(I32).convert(I64), 1 << _FRACTION_BITS
    product = total.convert(I64) * ((bits & (one - 1)) | one)
    shift = _HALF_EXPONENT - (bits >> _FRACTION_BITS)
    if twice:
        return _halve((product + one) >> (_FRACTION_BITS + 1), shift.clamp(0, 62))
    return _halve(product, (shift + _FRACTION_BITS + 1).clamp(0, 62))


def _halve(x: Scalar, times: Number) -> Scalar:
    """`x / 2**times` to nearest, ties away from zero, without overflow."""
    mask = (x.like(1) << times) - 1
    rounds_up = (x & mask) - (x < 0).convert(x.dtype) > mask >> 1
    return (x >> times) + rounds_up.convert(x.dtype)


def _saturate(whole_number: Scalar, like: Value) -> Scalar:
    limits = np.iinfo(like.dtype)
    return whole_number.clamp(limits.min, limits.max).convert(I32).convert(like.dtype)


@LOWERINGS.on(ops.QuantizedAdd)
def lower_add(b: Builder, op: ops.QuantizedAdd) -> Value:
    (left, right), shift = op.fixed_point
    lhs_zero, rhs_zero, zero = op.zero_points

    def add(lhs: Scalar, rhs: Scalar) -> Scalar:
        total = (lhs.convert(I32) - lhs_zero) * left + (rhs.convert(I32) - rhs_zero) * right
        return _saturate(_halve(total if shift < 31 else total.convert(I64), shift) + zero, op.lhs)

    return map_elements(b, op.infer(), op.lhs, op.rhs, body=add)


@LOWERINGS.on(ops.QuantizedConv)
def lower_conv(b: Builder, op: ops.QuantizedConv) -> Value:
    return convolve(b, op, I32, **_accumulation(b, op), padding=op.input_zero_point)


@LOWERINGS.on(ops.QuantizedMatmul)
def lower_matmul(b: Builder, op: ops.QuantizedMatmul) -> Value:
    return multiply(b, op, I32, **_accumulation(b, op))


def _accumulation(b: Builder, op: Accumulating) -> dict[str, Any]:
    zeros = op.weight_zero_points

    def step(total: Scalar, x: Scalar, weight: Scalar, zero: Number = zeros[0]) -> Scalar:
        return total + (x.convert(I32) - op.input_zero_point) * (weight.convert(I32) - zero)

    return {"step": step, "per_channel": [b.constant(zeros, I32)] if len(set(zeros)) > 1 else []}


@LOWERINGS.on(ops.QuantizedPool)
def lower_pool(b: Builder, op: ops.QuantizedPool) -> Value:
    centered = b.cast(op.input, I32) - op.zero_point
    return b.emit(ops.Pool(centered, "sum", window=op.window, layout=op.layout))
