"""Elementwise functions."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import is_one
from netkiln.importers.compositions.precision import widening_halves
from netkiln.support import is_float, provably, require
from netkiln.support.dtypes import float_info, signed_dtype

Unary: TypeAlias = Callable[[Builder, Value], Value]
Binary: TypeAlias = Callable[[Builder, Value, Value], Value]

_MOST_MULTIPLICATIONS = 8
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# A fit of `log(erfc(x) / t) + x²` as a polynomial in `t = 2 / (2 + x)`, to 5e-8.
_ERFC = [-1.26545952, 0.998868407, 0.384606368, 0.0443623435, -0.0275120915, -0.0259946832]
_ERFC += [-0.761984192, 1.20616953, -0.701847268, 0.148791155]
_ERFC_REACH = 10.5  # beyond it, the result is 0 in float32
_TINY = 1e-3  # on either side of it, a series of four terms or a cancellation loses 3 digits of 16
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
    """Exact for powers of two."""
    quotient = b.log(x) / math.log(2)
    fraction = b.bitcast(x, signed_dtype(x.dtype)) & (2 ** float_info(x.dtype).nmant - 1)
    return b.select(b.equal(fraction, 0), b.round(quotient), quotient)


def log10(b: Builder, x: Value) -> Value:
    """In float64, so that a float32's is exact for powers of ten."""
    return b.cast(b.log(b.cast(x, np.float64)) / math.log(10), x.dtype)


@widening_halves
def erfc(b: Builder, x: Value) -> Value:
    """`1 - erf(x)` would cancel for a large `x`."""
    size = b.clamp(b.abs(x), high=_ERFC_REACH)
    t, coarse = 2 / (2 + size), b.floor(size * 64) / 64  # whose square is exact
    fit = functools.reduce(lambda y, c: y * t + c, _ERFC[-2::-1], b.constant(_ERFC[-1], x.dtype))
    tail = t * b.exp(fit - (size - coarse) * (size + coarse)) * b.exp(-coarse * coarse)
    return b.select(x < 0.5, 1 - b.erf(x), tail)


def lerp(b: Builder, start: Value, end: Value, share: Value) -> Value:
    """From the nearer end, so that both ends are exact."""
    step = end - start
    return b.select(b.abs(share) < 0.5, start + share * step, end - step * (1 - share))


def is_nan(b: Builder, x: Value) -> Value:
    return b.not_equal(x, x)


def bitwise_not(b: Builder, x: Value) -> Value:
    return b.bitwise_xor(x, np.array(-1).astype(x.dtype))


def relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, low=0) if is_float(x.dtype) else b.maximum(x, 0)


@widening_halves
def sigmoid(b: Builder, x: Value) -> Value:
    return 1 / (1 + b.exp(-x))


@widening_halves
def softplus(b: Builder, x: Value) -> Value:
    """`log(1 + exp(x))`, in a form that does not overflow."""
    return relu(b, x) + b.log1p(b.exp(-b.abs(x)))


def leaky_relu(b: Builder, x: Value, slope: Value | float) -> Value:
    return b.select(x < 0, x * slope, x)


@widening_halves
def expm1(b: Builder, x: Value) -> Value:
    """`exp(x) - 1` would cancel near zero. Float64 has no `tanh`, and takes a series there."""
    if x.dtype == np.float64:
        return b.select(
            b.abs(x) < _TINY, x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))), b.exp(x) - 1
        )
    return b.tanh(x / 2) * (b.exp(x) + 1)


def log1p(b: Builder, x: Value) -> Value:
    """The op takes no float64, which takes a series near zero."""
    if x.dtype == np.float64:
        return b.select(b.abs(x) < _TINY, x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4))), b.log(1 + x))
    return b.log1p(x)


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


@widening_halves
def gelu(b: Builder, x: Value, *, tanh: bool = False) -> Value:
    if tanh:
        return 0.5 * x * (1 + b.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + b.erf(x * math.sqrt(0.5)))


def sign(b: Builder, x: Value) -> Value:
    return b.cast(x > 0, x.dtype) - b.cast(x < 0, x.dtype)


def sparing_integers(rounding: Unary) -> Unary:
    return lambda b, x: rounding(b, x) if is_float(x.dtype) else x


def truncate(b: Builder, x: Value) -> Value:
    return b.select(x < 0, b.ceil(x), b.floor(x)) if is_float(x.dtype) else x


def floor_mod(b: Builder, x: Value, divisor: Value | int) -> Value:
    """The remainder with the divisor's sign."""
    x, divisor = b.aligned(x, divisor)
    if (pairs := _size_pairs(b, x, divisor)) is not None:
        return b.sizes([size % by for size, by in pairs], x.spec)
    rest = b.rem(x, divisor)
    return b.select(_differs_in_sign(b, rest, divisor), rest + divisor, rest)


def floor_divide(b: Builder, x: Value, divisor: Value) -> Value:
    """As in Python, where `1 // 0.1` is 9: the quotient must not be rounded up first."""
    if not is_float(x.dtype):
        return (x - floor_mod(b, x, divisor)) / divisor
    rest = b.rem(x, divisor)
    whole = b.round((x - rest) / divisor)
    quotient = b.select(_differs_in_sign(b, rest, divisor), whole - 1, whole)
    return b.select(b.equal(divisor, 0), x / divisor, quotient)


def _size_pairs(b: Builder, x: Value, divisor: Value) -> list[tuple[int, int]] | None:
    """Sizes with positive divisors, whose remainders have a much simpler form than the general."""
    if (
        not x.is_symbolic
        or is_float(x.dtype)
        or not is_one(divisor.size)
        or divisor.as_sizes is None
    ):
        return None
    (by,) = divisor.as_sizes
    return [(size, by) for size in b.known_sizes(x)] if provably(by > 0) else None


def _differs_in_sign(b: Builder, rest: Value, divisor: Value) -> Value:
    return b.not_equal(rest, 0) & b.not_equal(rest < 0, divisor < 0)


def round_half_up(b: Builder, x: Value) -> Value:
    """Exact, where `floor(x + 0.5)` would round the sum."""
    low = b.floor(x)
    return b.select(x - low >= 0.5, low + 1, low)


def round_half_away(b: Builder, x: Value) -> Value:
    return sign(b, x) * round_half_up(b, b.abs(x))


def power(b: Builder, x: Value, exponent: Value) -> Value:
    """Common exponents need no logarithm, which is slower and less accurate."""
    known = exponent.constant if is_one(exponent.size) and exponent.rank <= x.rank else None
    times = math.nan if known is None else known.item()
    if not is_float(x.dtype):
        return _integer_power(b, x, times) if times >= 0 else _power_by_bits(b, x, exponent)
    if abs(times) == 0.5:
        magnitude = b.sqrt(x)
    elif abs(times) == 0.75:  # as local response normalization has it
        magnitude = (root := b.sqrt(x)) * b.sqrt(root)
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


@widening_halves
def silu(b: Builder, x: Value) -> Value:
    return x * sigmoid(b, x)


@widening_halves
def mish(b: Builder, x: Value) -> Value:
    return x * b.tanh(softplus(b, x))


@widening_halves
def hard_swish(b: Builder, x: Value) -> Value:
    return x * b.clamp(x * (1 / 6) + 0.5, 0, 1)


def tan(b: Builder, x: Value) -> Value:
    return b.sin(x) / b.cos(x)


def asin(b: Builder, x: Value) -> Value:
    return b.atan(x / b.sqrt((1 - x) * (1 + x)))


def acos(b: Builder, x: Value) -> Value:
    return 2 * b.atan(b.sqrt((1 - x) / (1 + x)))


@widening_halves
def cosh(b: Builder, x: Value) -> Value:
    root = b.exp(0.5 * b.abs(x))  # `exp(x)` overflows before the result does
    return 0.5 * root * root + 0.5 / root / root


@widening_halves
def sinh(b: Builder, x: Value) -> Value:
    """A difference of exponentials would cancel near zero."""
    return b.tanh(x) * cosh(b, x)


@widening_halves
def asinh(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    small = b.log1p(size + size * size / (1 + b.sqrt(1 + size * size)))
    return sign(b, x) * b.select(size > _HUGE, b.log(size) + math.log(2), small)


def acosh(b: Builder, x: Value) -> Value:
    small = b.log1p(x - 1 + b.sqrt(x - 1) * b.sqrt(x + 1))
    return b.select(x > _HUGE, b.log(x) + math.log(2), small)


def atanh(b: Builder, x: Value) -> Value:
    return 0.5 * (b.log1p(x) - b.log1p(-x))
