"""Elementwise functions."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from netkiln._errors import require
from netkiln.dialect import Builder, Value

Unary: TypeAlias = Callable[[Builder, Value], Value]
Binary: TypeAlias = Callable[[Builder, Value, Value], Value]

_MOST_MULTIPLICATIONS = 8
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_HUGE = 128.0**2  # beyond it, adding 1 to a float32 square changes nothing


def total(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, values)


def product(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.mul, values)


def square(b: Builder, x: Value) -> Value:
    return x * x


def reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x


def rsqrt(b: Builder, x: Value) -> Value:
    return 1 / b.sqrt(x)


def log2(b: Builder, x: Value) -> Value:
    return b.log(x) / math.log(2)


def is_nan(b: Builder, x: Value) -> Value:
    return b.not_equal(x, x)


def bitwise_not(b: Builder, x: Value) -> Value:
    return b.bitwise_xor(x, np.array(-1).astype(x.dtype))


def relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, low=0) if x.dtype.kind == "f" else b.maximum(x, 0)


def sigmoid(b: Builder, x: Value) -> Value:
    return 1 / (1 + b.exp(-x))


def softplus(b: Builder, x: Value) -> Value:
    """`log(1 + exp(x))`, in a form that does not overflow."""
    return relu(b, x) + b.log1p(b.exp(-b.abs(x)))


def leaky_relu(b: Builder, x: Value, slope: Value | float) -> Value:
    return b.select(x < 0, x * slope, x)


def expm1(b: Builder, x: Value) -> Value:
    """`exp(x) - 1` would cancel near zero. In float64, which has no `tanh`, that does no harm."""
    return b.exp(x) - 1 if x.dtype == np.float64 else b.tanh(x / 2) * (b.exp(x) + 1)


def elu(b: Builder, x: Value, alpha: float, input_scale: float = 1) -> Value:
    return b.select(x < 0, alpha * expm1(b, x if input_scale == 1 else x * input_scale), x)


def celu(b: Builder, x: Value, alpha: float) -> Value:
    require(alpha, "alpha cannot be 0")
    return elu(b, x, alpha, 1 / alpha)


def selu(b: Builder, x: Value, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Value:
    return elu(b, x, alpha) * scale


def softsign(b: Builder, x: Value) -> Value:
    return x / (1 + b.abs(x))


def hard_sigmoid(b: Builder, x: Value, slope: float, offset: float) -> Value:
    return b.clamp(x * slope + offset, 0, 1)


def gelu(b: Builder, x: Value, *, tanh: bool = False) -> Value:
    if tanh:
        return 0.5 * x * (1 + b.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + b.erf(x * math.sqrt(0.5)))


def sign(b: Builder, x: Value) -> Value:
    return b.cast(x > 0, x.dtype) - b.cast(x < 0, x.dtype)


def sparing_integers(rounding: Unary) -> Unary:
    return lambda b, x: rounding(b, x) if x.dtype.kind == "f" else x


def truncate(b: Builder, x: Value) -> Value:
    return b.select(x < 0, b.ceil(x), b.floor(x)) if x.dtype.kind == "f" else x


def truncated_mod(b: Builder, x: Value, divisor: Value) -> Value:
    """The remainder with the dividend's sign. It is exact for quotients up to 2**26 at least."""
    if x.dtype.kind != "f":
        return b.rem(x, divisor)
    whole, part = b.cast(x, np.float64), b.cast(divisor, np.float64)
    times = truncate(b, whole / part)
    rest = whole
    for lhs, rhs in itertools.product(_halves(b, times), _halves(b, part)):
        rest = rest - lhs * rhs
    was_rounded_up = b.not_equal(rest, 0) & b.not_equal(rest < 0, whole < 0)
    rest = b.select(was_rounded_up, rest + sign(b, times) * part, rest)
    return b.cast(b.select(b.equal(times, 0), whole, rest), x.dtype)


def _halves(b: Builder, x: Value) -> tuple[Value, Value]:
    """The upper and lower digits of a float64, whose products need no rounding."""
    upper = b.bitcast(b.bitcast(x, np.int64) & -(2**27), np.float64)
    return upper, x - upper


def floor_mod(b: Builder, x: Value, divisor: Value | int) -> Value:
    """The remainder with the divisor's sign."""
    x, divisor = b.aligned(x, divisor)
    rest = truncated_mod(b, x, divisor)
    return b.select(b.not_equal(rest, 0) & b.not_equal(rest < 0, divisor < 0), rest + divisor, rest)


def floor_divide(b: Builder, x: Value, divisor: Value) -> Value:
    """As in Python, where `1 // 0.1` is 9: the quotient must not be rounded up first."""
    if x.dtype.kind != "f":
        return (x - floor_mod(b, x, divisor)) / divisor
    quotient = b.cast(b.floor(b.cast(x, np.float64) / b.cast(divisor, np.float64)), x.dtype)
    # PyTorch goes by the remainder, which is NaN for an infinite dividend.
    is_below_zero = b.equal(b.abs(divisor), math.inf) & (sign(b, x) * sign(b, divisor) < 0)
    is_undefined = b.equal(b.abs(x), math.inf) & b.not_equal(divisor, 0)
    return b.select(is_undefined, math.nan, b.select(is_below_zero, -1, quotient))


def round_half_up(b: Builder, x: Value) -> Value:
    """Exact, where `floor(x + 0.5)` would round the sum."""
    low = b.floor(x)
    return b.select(x - low >= 0.5, low + 1, low)


def round_half_away(b: Builder, x: Value) -> Value:
    return sign(b, x) * round_half_up(b, b.abs(x))


def power(b: Builder, x: Value, exponent: Value) -> Value:
    """Common exponents need no logarithm, which is slower and less accurate."""
    known = exponent.constant if exponent.size == 1 and exponent.rank <= x.rank else None
    times = math.nan if known is None else known.item()
    if x.dtype.kind != "f":
        return _integer_power(b, x, times) if times >= 0 else _power_by_bits(b, x, exponent)
    if abs(times) == 0.5:
        magnitude = b.sqrt(x)
    elif abs(times) in range(1, _MOST_MULTIPLICATIONS + 1):
        magnitude = product([x] * int(abs(times)))
    else:
        return b.pow(x, exponent)
    return magnitude if times > 0 else 1 / magnitude


def _integer_power(b: Builder, x: Value, times: float) -> Value:
    result = b.full(x.shape, 1, x.dtype)
    for bit in f"{int(times):b}":
        result = result * result * x if bit == "1" else result * result
    return result


def _power_by_bits(b: Builder, x: Value, exponent: Value) -> Value:
    """A negative exponent rounds the result toward zero. Exponents count up to 63."""
    exponent = b.cast(exponent, np.int64)
    count, result, factor = b.abs(exponent), b.constant(1, x.dtype), x
    count = b.select(count > 63, 62 + (count & 1), count)  # only 0, 1 and -1 do not overflow
    for bit in range(6):
        result = b.select(b.not_equal(count & 2**bit, 0), result * factor, result)
        factor = factor * factor
    return b.select((exponent < 0) & b.not_equal(b.abs(x), 1), 0, result)


def silu(b: Builder, x: Value) -> Value:
    return x * sigmoid(b, x)


def mish(b: Builder, x: Value) -> Value:
    return x * b.tanh(softplus(b, x))


def hard_swish(b: Builder, x: Value) -> Value:
    return x * b.clamp(x + 3, 0, 6) / 6


def tan(b: Builder, x: Value) -> Value:
    return b.sin(x) / b.cos(x)


def asin(b: Builder, x: Value) -> Value:
    return b.atan(x / b.sqrt((1 - x) * (1 + x)))


def acos(b: Builder, x: Value) -> Value:
    return 2 * b.atan(b.sqrt((1 - x) / (1 + x)))


def cosh(b: Builder, x: Value) -> Value:
    root = b.exp(0.5 * b.abs(x))  # `exp(x)` overflows before the result does
    return 0.5 * root * root + 0.5 / root / root


def sinh(b: Builder, x: Value) -> Value:
    """A difference of exponentials would cancel near zero."""
    return b.tanh(x) * cosh(b, x)


def asinh(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    small = b.log1p(size + size * size / (1 + b.sqrt(1 + size * size)))
    return sign(b, x) * b.select(size > _HUGE, b.log(size) + math.log(2), small)


def acosh(b: Builder, x: Value) -> Value:
    small = b.log1p(x - 1 + b.sqrt(x - 1) * b.sqrt(x + 1))
    return b.select(x > _HUGE, b.log(x) + math.log(2), small)


def atanh(b: Builder, x: Value) -> Value:
    return 0.5 * (b.log1p(x) - b.log1p(-x))
