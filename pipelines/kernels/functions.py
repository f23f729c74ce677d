"""Functions of float32 vectors, in a half to a quarter of the instructions that IREE's take.

The coefficients are minimax fits.
"""

import math
from collections.abc import Callable, Sequence

from netkiln._mlir import vector
from netkiln.dialect import ops
from netkiln.dialect.ops.transformers import TANH_ARGUMENT
from netkiln.pipelines.formulas import formula_of
from netkiln.pipelines.scalar import F32, I32, Scalar, where

_EXP = 1, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476  # within ln(2) / 2
_LN2_HIGH = 0.693359375  # has few digits, so that its multiples are exact
_ROUNDING_ADDEND = 1.5 * 2**23
_HALF_EXPONENT = 126

# The normal distribution function, less a half, is x P(x²) / Q(x²) to within 1e-7.
_GAUSS_P = 0.398941715, 0.0548984187, 0.00590621347, 0.000373085741, 6.76243927e-06
_GAUSS_Q = 1, 0.30426754, 0.0405323599, 0.00304654887, 0.000133875094, 5.63370932e-07
_GAUSS_REACH = 5.4


def vector_formula(op: ops.Elementwise) -> Callable[..., Scalar]:
    match op:
        case ops.Exp():
            return exp
        case ops.Gelu():
            return _tanh_gelu if op.tanh else _gelu
    return formula_of(op)


def fma(lhs: Scalar, rhs: Scalar | float, addend: Scalar | float) -> Scalar:
    return lhs.apply(vector.fma, rhs, addend)


def exp(x: Scalar) -> Scalar:
    """To 2 ulp. Results below 2e-38 are 0."""
    x = x.clamp(-87.3, 89.5)
    # The sum's low bits are the exponent of half the nearest power of two, since 2**128 overflows.
    biased = fma(x, 1 / math.log(2), _ROUNDING_ADDEND + _HALF_EXPONENT)
    doublings = biased - (_ROUNDING_ADDEND + _HALF_EXPONENT)
    rest = fma(doublings, _LN2_HIGH - math.log(2), fma(doublings, -_LN2_HIGH, x))
    return _polynomial([2 * c for c in _EXP], rest) * (biased.bitcast(I32) << 23).bitcast(F32)


def _gelu(x: Scalar) -> Scalar:
    near = x.clamp(-_GAUSS_REACH, _GAUSS_REACH)
    square = near * near
    gate = fma(near, _polynomial(_GAUSS_P, square) / _polynomial(_GAUSS_Q, square), 0.5)
    return x * where(x < -_GAUSS_REACH, 0, gate)


def _tanh_gelu(x: Scalar) -> Scalar:
    return x / (1 + exp(x * fma(x * x, -2 * TANH_ARGUMENT[3], -2 * TANH_ARGUMENT[1])))


def _polynomial(coefficients: Sequence[float], x: Scalar) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total
