"""The exponential and the logarithm in float64, which IREE has only in float32."""

from collections.abc import Sequence
from math import factorial

import numpy as np

from netkiln.dialect.bindings import math
from netkiln.pipelines.emit.register import F64, I32, I64, Register, where

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
# The first part has so few bits that its product with any exponent is exact.
_LN2_HIGH = float(np.float32(np.log(2)))
_LN2_LOW = -1.904654299957768e-09
_SATURATING = 800.0  # beyond it, the exponential is 0 or infinite


def series(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _power_of_two(exponent: Register) -> Register:
    return ((exponent + _EXPONENT_BIAS) << _FRACTION_BITS).bitcast(F64)


def exp(x: Register) -> Register:
    """`2**n * exp(rest)`. The power comes in two halves, since alone it may not be a float."""
    bounded = where(x.is_nan(), 0, x).clamp(-_SATURATING, _SATURATING)
    doublings = (bounded * (1 / np.log(2))).apply(math.roundeven)
    rest = bounded - doublings * _LN2_HIGH - doublings * _LN2_LOW
    whole = doublings.convert(I32).convert(I64)
    near_one = series(rest, [1 / factorial(n) for n in range(14)])
    power = near_one * _power_of_two(whole >> 1) * _power_of_two(whole - (whole >> 1))
    return where(x.is_nan(), x, power)


def log(x: Register) -> Register:
    """`n * log(2) + 2 * atanh((m - 1) / (m + 1))`, for `x = m * 2**n` with m near 1."""
    is_subnormal = x < np.finfo(F64).smallest_normal
    bits = where(is_subnormal, x * 2.0**_FRACTION_BITS, x).bitcast(I64)
    whole = (bits - int(np.sqrt(0.5).view(I64))) >> _FRACTION_BITS
    near_one = (bits - (whole << _FRACTION_BITS)).bitcast(F64)
    ratio = (near_one - 1) / (near_one + 1)
    rest = ratio * series(ratio * ratio, [2 / n for n in range(1, 22, 2)])
    doublings = where(is_subnormal, whole - _FRACTION_BITS, whole).convert(I32).convert(F64)
    finite = doublings * _LN2_HIGH + (doublings * _LN2_LOW + rest)
    return where(x > 0, where(x < np.inf, finite, x), where(x.equals(0), x.like(-np.inf), np.nan))
