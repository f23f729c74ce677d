"""Functions of a float32, where IREE's own lose digits or range."""

from math import factorial, ldexp, pi

import numpy as np

from netkiln.dialect.bindings import math
from netkiln.pipelines.emit.register import F32, F64, Register, where
from netkiln.pipelines.formulas import doubles
from netkiln.pipelines.formulas.doubles import series

# 1 / 2π in pieces so short that a product with a float32 is exact, and enough of them to leave the
# largest one a fraction of 64 bits.
_PIECE_BITS, _PIECES = 28, 7
_INVERSE_TURN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107
_MASK = (1 << _PIECE_BITS) - 1
_TURNS_PER_RADIAN = [
    ldexp(_INVERSE_TURN >> _PIECE_BITS * (_PIECES - n) & _MASK, -_PIECE_BITS * n)
    for n in range(1, _PIECES + 1)
]
_SINE = [(-1) ** n * (2 * pi) ** (2 * n + 1) / factorial(2 * n + 1) for n in range(8)]
# A fit of `atan(x) / x` up to 1, as a polynomial in x².
_ATAN = [1, -0.333333245, 0.199988101, -0.142590376, 0.108774077, -0.0804229527, 0.0493849327]
_ATAN += [-0.0203644682, 0.00396215853]
_LEAST_NORMAL = float(np.finfo(F32).smallest_normal)
_LIFT = 32  # of an exponent, from where numbers are subnormal to where they are not


def exp(x: Register) -> Register:
    """IREE's has no subnormal results. LLVM also leaves it undefined for a constant NaN."""
    is_tiny = x < np.log(_LEAST_NORMAL) + 1
    power = where(is_tiny, x + _LIFT, x).apply(math.exp) * where(is_tiny, np.exp(-_LIFT), x.like(1))
    return where(x.is_nan(), x, power)


def log(x: Register) -> Register:
    """IREE's takes a subnormal number for the least normal one."""
    is_tiny = x.apply(math.absf) < _LEAST_NORMAL
    logarithm = where(is_tiny, x * 2.0**_LIFT, x).apply(math.log)
    return where(is_tiny, logarithm - _LIFT * np.log(2), logarithm)


def log1p(x: Register) -> Register:
    """`2 * atanh(x / (2 + x))` near 0. IREE's relies on a rounding that drivers cancel."""
    ratio = x / (2 + x)
    near_zero = x * series(ratio * ratio, [1 / n for n in range(1, 14, 2)]) / (1 + 0.5 * x)
    return where(x.apply(math.absf) < 0.5, near_zero, (1 + x).apply(math.log))


def inverse_deviation(mean: Register, mean_square: Register, epsilon: float) -> Register:
    """Of numbers whose mean is near 0 already."""
    variance = (mean_square - mean * mean).clamp(0, np.inf)
    return 1 / (where(mean_square < np.inf, variance, mean_square) + epsilon).apply(math.sqrt)


def power(base: Register, exponent: Register) -> Register:
    """In float64, so that it is exact wherever a float32 can be."""
    magnitude = base.apply(math.absf)
    result = doubles.exp(doubles.log(magnitude.convert(F64)) * exponent.convert(F64)).convert(F32)
    whole, half = exponent.apply(math.floor).equals(exponent), exponent * 0.5
    odd = whole & ~half.apply(math.floor).equals(half)
    result = where(odd, result.apply(math.copysign, base), result)
    result = where(
        exponent.equals(0) | (magnitude.equals(1) & ~odd & ~exponent.is_nan()), 1, result
    )
    result = where((base < 0) & (base > -np.inf) & ~whole, np.nan, result)
    return where(base.equals(1), 1, result)


def atan(x: Register) -> Register:
    size = x.apply(math.absf)
    slope = where(size > 1, 1 / size, size)
    angle = slope * series(slope * slope, _ATAN)
    return where(size > 1, pi / 2 - angle, angle).apply(math.copysign, x)


def sin(x: Register) -> Register:
    return where(x.equals(0), x, _sine_of_turns(_turns(x)))  # keeps the sign of 0


def cos(x: Register) -> Register:
    return _sine_of_turns(0.25 - _turns(x).apply(math.absf))


def _turns(x: Register) -> Register:
    """The angle as a part of a turn, from -1/2 to 1/2. This is Payne and Hanek's reduction."""
    wide = x.convert(F64)
    return _fraction(sum((_fraction(wide * piece) for piece in _TURNS_PER_RADIAN), wide.like(0)))


def _fraction(x: Register) -> Register:
    return x - x.apply(math.roundeven)


def _sine_of_turns(turns: Register) -> Register:
    near = where(turns > 0.25, 0.5 - turns, where(turns < -0.25, -0.5 - turns, turns))
    return (near * series(near * near, _SINE)).convert(F32)
