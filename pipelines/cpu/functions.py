"""Functions of float32 vectors, in a half to a quarter of the instructions that IREE's take.

The coefficients are minimax fits.
"""

import math
from collections.abc import Callable, Sequence

from netkiln.dialect import ops
from netkiln.dialect.bindings import ir, vector
from netkiln.dialect.ops.transformers import TANH_ARGUMENT
from netkiln.pipelines.emit.register import F32, I32, Register, fma, where
from netkiln.pipelines.formulas import formula_of

_EXP = 1, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476  # within ln(2) / 2
_LN2_HIGH = 0.693359375  # has few digits, so that its multiples are exact
_ROUNDING_ADDEND = 1.5 * 2**23
_BIAS = 127  # of a float32's exponent

# The normal distribution function, less a half, is x P(x²) / Q(x²) to within 1e-7.
_GAUSS_P = 0.398941715, 0.0548984187, 0.00590621347, 0.000373085741, 6.76243927e-06
_GAUSS_Q = 1, 0.30426754, 0.0405323599, 0.00304654887, 0.000133875094, 5.63370932e-07
_GAUSS_REACH = 5.4


def vector_formula(op: ops.Elementwise) -> Callable[..., Register]:
    match op if op.infer().dtype == F32 else None:
        case ops.Exp():
            return exp
        case ops.Sigmoid():
            return lambda x: 1 / _one_plus_exp(x, -1)
        case ops.Gelu(tanh=is_tanh):
            return _tanh_gelu if is_tanh else _gelu
    return formula_of(op)


def combine_lanes(kind: str, lanes: Register) -> Register:
    combining, element = ir.Attribute.parse(f"#vector.kind<{kind}>"), lanes.handle.type.element_type
    return Register(vector.reduction(element, combining, lanes.handle), lanes.dtype)


def exp(x: Register) -> Register:
    """To 2 ulp. The power of two comes in halves, since alone it may not be a normal number."""
    near = x.clamp(-176, 89.5)
    exponents, doublings = _nearest_power(near, 1, 2 * _BIAS)
    rest = fma(doublings, _LN2_HIGH - math.log(2), fma(doublings, -_LN2_HIGH, near))
    first = exponents >> 1
    return _polynomial(_EXP, rest) * _power_of_two(first) * _power_of_two(exponents - first)


def weight_of(x: Register) -> Register:
    """`exp(x)` for a score less the largest score. Results below 2e-38 are 0."""
    fraction, power = _exp_factors(x.clamp(-87.3, math.inf), 1)
    return fraction * power


def _one_plus_exp(x: Register, sign: int) -> Register:
    """`1 + exp(sign * x)`"""
    low, high = sorted([-80 * sign, 89.5 * sign])
    return fma(*_exp_factors(x.clamp(low, high), sign), 1)


def _exp_factors(x: Register, sign: int) -> tuple[Register, Register]:
    """Of `exp(sign * x)`, to 2 ulp near 1, and to 5 at the ends of the range."""
    exponent, doublings = _nearest_power(x, sign, _BIAS - 1)  # 2**128 would overflow
    rest = fma(doublings, -sign * math.log(2), x)
    return _polynomial([2 * c * sign**n for n, c in enumerate(_EXP)], rest), _power_of_two(exponent)


def _nearest_power(x: Register, sign: int, bias: int) -> tuple[Register, Register]:
    """For the n nearest to `sign * x / log(2)`: an integer whose low bits are `n + bias`, and n."""
    biased = fma(x, sign / math.log(2), _ROUNDING_ADDEND + bias)
    return biased.bitcast(I32), biased - (_ROUNDING_ADDEND + bias)


def _power_of_two(biased_exponent: Register) -> Register:
    return (biased_exponent << 23).bitcast(F32)


def _gelu(x: Register) -> Register:
    near = x.clamp(-_GAUSS_REACH, _GAUSS_REACH)
    square = near * near
    gate = fma(near, _polynomial(_GAUSS_P, square) / _polynomial(_GAUSS_Q, square), 0.5)
    return x * where(x < -_GAUSS_REACH, 0, gate)


def _tanh_gelu(x: Register) -> Register:
    return x / _one_plus_exp(x * fma(x * x, -2 * TANH_ARGUMENT[3], -2 * TANH_ARGUMENT[1]), 1)


def _polynomial(coefficients: Sequence[float], x: Register) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total
