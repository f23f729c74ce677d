"""Arithmetic on codes, rounded exactly as the dialect says."""

from collections.abc import Callable

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.bindings import math
from netkiln.pipelines.emit.register import F32, F64, I32, I64, Number, Register, where
from netkiln.support import DType

_FRACTION_BITS, _HALF_EXPONENT = 23, 126  # of float32; the latter is that of 0.5
_ROUNDING_ADDEND = float(3 << _FRACTION_BITS - 1)


def _quantize(op: ops.Quantize, x: Register, scale: Register, zero: Register) -> Register:
    if op.offset_first:  # the product of two float32 values is exact in float64
        exact = x.convert(F64) * (scale.like(1) / scale).convert(F64) + zero.convert(F64)
        codes = _nearest(exact.convert(F32), ties_up=op.ties_up)
    else:
        steps = x * (scale.like(1) / scale) if op.by_inverse else x / scale
        if not op.ties_up:
            return _encode(steps, zero, op.zero_point.dtype)
        codes = _nearest(steps, ties_up=True) + zero.convert(F32)
    return _saturate(where(codes.is_nan(), 0, codes), op.zero_point.dtype)


def _dequantize(_: ops.Dequantize, code: Register, scale: Register, zero: Register) -> Register:
    return (code.convert(I32) - zero.convert(I32)).convert(F32) * scale


def _requantize(
    op: ops.Requantize, total: Register, multiplier: Register, zero: Register
) -> Register:
    if op.rounding == "float":
        return _encode(total.convert(F32) * multiplier, zero, op.zero_point.dtype)
    if op.rounding == "float_ties_up":
        steps = _nearest(total.convert(F32) * multiplier, ties_up=True)
    else:
        steps = _fixed_point_product(total, multiplier, twice=op.rounding == "fixed_twice")
    return _saturate(steps + zero.convert(steps.dtype), op.zero_point.dtype)


def _add(op: ops.QuantizedAdd, lhs: Register, rhs: Register) -> Register:
    (left, right), shift = op.fixed_point
    lhs_zero, rhs_zero, zero = op.zero_points
    total = (lhs.convert(I32) - lhs_zero) * left + (rhs.convert(I32) - rhs_zero) * right
    return _saturate(
        _halve(total if shift < 31 else total.convert(I64), shift) + zero, op.lhs.dtype
    )


FORMULAS: dict[type[ops.Elementwise], Callable[..., Register]] = {
    ops.Quantize: _quantize,
    ops.Dequantize: _dequantize,
    ops.Requantize: _requantize,
    ops.QuantizedAdd: _add,
}


def _encode(steps: Register, zero: Register, dtype: DType) -> Register:
    """Rounds to even by an addition, which leaves the whole number in the float's low bits."""
    limits, offset = np.iinfo(dtype), zero.convert(F32)
    low, high = int(limits.min) - offset, int(limits.max) - offset
    if limits.min:  # NaN becomes code 0. For unsigned codes, the lower bound sees to that.
        steps = where(steps.is_nan(), -offset, steps)
    above = where(steps > low, steps, low)
    bits = (where(above < high, above, high) + _ROUNDING_ADDEND).bitcast(I32)
    return (bits + zero.convert(I32)).convert(dtype)


def _nearest(x: Register, *, ties_up: bool) -> Register:
    even = x.apply(math.roundeven)
    # Not `x - even`, which LLVM would contract with the product that x is.
    return where(x.equals(even + 0.5) & ~x.equals(even), even + 1, even) if ties_up else even


def _fixed_point_product(total: Register, multiplier: Register, *, twice: bool) -> Register:
    bits, one = multiplier.bitcast(I32).convert(I64), 1 << _FRACTION_BITS
    product = total.convert(I64) * ((bits & (one - 1)) | one)
    shift = _HALF_EXPONENT - (bits >> _FRACTION_BITS)
    if twice:
        return _halve((product + one) >> (_FRACTION_BITS + 1), shift.clamp(0, 62))
    return _halve(product, (shift + _FRACTION_BITS + 1).clamp(0, 62))


def _halve(x: Register, times: Number) -> Register:
    """`x / 2**times` to nearest, ties away from zero, without overflow."""
    mask = (x.like(1) << times) - 1
    rounds_up = (x & mask) - (x < 0).convert(x.dtype) > mask >> 1
    return (x >> times) + rounds_up.convert(x.dtype)


def _saturate(whole_number: Register, dtype: DType) -> Register:
    limits = np.iinfo(dtype)
    return whole_number.clamp(limits.min, limits.max).convert(I32).convert(dtype)
