"""Rounding to what codes can hold, as operations and in graph.quant."""

from collections.abc import Mapping, Sequence

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.nnef.builder import Datum, NnefBuilder
from netkiln.importers.nnef.registry import HANDLERS, operation
from netkiln.support import NetkilnError, bits_of, require
from netkiln.support.dtypes import float_info

_WHOLE_ZERO_POINT = 1e-4  # ranges that are meant to hold 0 exactly miss it by their own rounding


def _code_range(bits: int, signed: bool, symmetric: bool) -> tuple[int, int]:
    require(1 + (signed and symmetric) <= bits <= 64, f"codes cannot have {bits} bits")
    half = 1 << bits - 1
    return (symmetric - half, half - 1) if signed else (0, 2 * half - 1)


def _nearest(b: NnefBuilder, x: Value) -> Value:
    return b.round(x) if b.is_tract else c.round_half_up(b, x)


def _holds(dtype: type[np.integer], *numbers: float) -> bool:
    return np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max


@operation
def zero_point_linear_quantize(
    b: NnefBuilder,
    x: Value,
    zero_point: Value,
    scale: Value,
    bits: int,
    signed: bool,
    symmetric: bool,
) -> Value:
    x, zero_point, scale = b.lined_up(x, zero_point, b.cast(scale, x.dtype))
    return _through_codes(b, x, zero_point, scale, *_code_range(bits, signed, symmetric))


def _through_codes(
    b: NnefBuilder, x: Value, zero: Value, scale: Value, low: int, high: int
) -> Value:
    """Goes through 8-bit codes where it can, from which integer ops are formed later."""
    dtype = np.int8 if low < 0 else np.uint8
    known = zero.constant
    if (
        known is None
        or x.dtype != np.float32
        or not _holds(dtype, low, high, known.min(), known.max())
    ):
        offset = b.cast(zero, x.dtype)
        return (b.clamp(_nearest(b, x / scale) + offset, low, high) - offset) * scale
    zero = b.cast(zero, dtype)
    codes = b.emit(ops.Quantize(x, scale, zero, ties_up=not b.is_tract))
    if low > np.iinfo(dtype).min:
        codes = b.maximum(codes, low)
    if high < np.iinfo(dtype).max:
        codes = b.minimum(codes, high)
    return b.emit(ops.Dequantize(codes, scale, zero))


@operation
def min_max_linear_quantize(
    b: NnefBuilder, x: Value, min: Value, max: Value, bits: int, signed: bool, symmetric: bool
) -> Value:
    (x, min, max), (low, high) = b.operands(x, min, max), _code_range(bits, signed, symmetric)
    scale = (max - min) / (high - low)
    if (zero := _zero_point(b, min, max, low, high)) is not None:
        return _through_codes(b, x, zero, scale, low, high)
    steps = _nearest(b, (b.maximum(b.minimum(x, max), min) - min) / (max - min) * (high - low))
    if bits > 8 or x.dtype != np.float32:
        return steps * scale + min
    return b.emit(ops.Dequantize(b.cast(steps, np.uint8), scale, b.constant(0, np.uint8))) + min


def _zero_point(b: NnefBuilder, min: Value, max: Value, low: int, high: int) -> Value | None:
    """The code that stands for 0, if there is one."""
    if min.constant is None or max.constant is None:
        return None
    with np.errstate(all="ignore"):
        zero = low - np.float64(high - low) * min.constant / (max.constant - min.constant)
    whole = np.rint(zero)
    exists = (
        np.allclose(zero, whole, 0, _WHOLE_ZERO_POINT) and low <= whole.min() <= whole.max() <= high
    )
    return b.constant(whole, np.int64) if exists and high < 1 << 32 else None


@operation
def linear_quantize(b: NnefBuilder, x: Value, min: Value, max: Value, bits: int) -> Value:
    return min_max_linear_quantize(b, x, min, max, bits, signed=False, symmetric=False)


@operation
def logarithmic_quantize(b: NnefBuilder, x: Value, max: Value, bits: int) -> Value:
    x, max = b.operands(x, max)
    _, steps = _code_range(bits, signed=False, symmetric=False)
    # A logarithm that is off by one bit would double the limit where `max` is a power of two.
    top = b.round(c.log2(b, max))
    top = b.select(_power_of_two(b, top) < max, top + 1, top)
    exponent = b.maximum(b.minimum(c.log2(b, b.abs(x)), top), top - steps)
    return c.sign(b, x) * _power_of_two(b, c.round_half_up(b, exponent))


def _power_of_two(b: NnefBuilder, exponent: Value) -> Value:
    """Exact, for a whole exponent."""
    limits = float_info(exponent.dtype)
    exponents = np.arange(limits.minexp - limits.nmant - 1, limits.maxexp + 1)
    with np.errstate(over="ignore"):
        powers = b.constant(np.exp2(exponents), exponent.dtype)
    return b.gather(powers, b.cast(exponent - float(exponents[0]), np.int32))


def decode(
    b: NnefBuilder,
    algorithm: str,
    codes: Value,
    positional: Sequence[Datum],
    named: Mapping[str, Datum],
) -> Value:
    """The numbers that stored codes stand for."""
    if algorithm not in (
        "zero_point_linear_quantize",
        "min_max_linear_quantize",
        "linear_quantize",
    ):
        raise NetkilnError("it does not say what stored codes mean; store floats or linear codes")
    given = HANDLERS[algorithm].arguments(b, [codes, *positional], named)
    low, high = _code_range(
        given["bits"], given.get("signed", False), given.get("symmetric", False)
    )
    if bits_of(codes.dtype) == 8 and (low < 0) != (codes.dtype == np.int8):
        stated = "signed" if low < 0 else "unsigned"
        raise NetkilnError(f"the codes are {codes.dtype}, but graph.quant says {stated}")
    if "zero_point" in given:
        scale = b.cast(given["scale"], np.float32)
        return _dequantized(b, *b.lined_up(codes, scale, given["zero_point"]))
    codes, min, max = b.lined_up(codes, *(b.cast(given[end], np.float32) for end in ("min", "max")))
    scale = (max - min) / (high - low)
    if (zero := _zero_point(b, min, max, low, high)) is not None:
        return _dequantized(b, codes, scale, zero)
    return _dequantized(b, codes, scale, b.constant(low, np.int64)) + min


def _dequantized(b: NnefBuilder, codes: Value, scale: Value, zero: Value) -> Value:
    known, dtype = zero.constant, codes.dtype
    if dtype.itemsize <= 2 and known is not None and _holds(dtype.type, known.min(), known.max()):
        return b.emit(ops.Dequantize(codes, scale, b.cast(zero, dtype)))
    return b.cast(b.cast(codes, np.int64) - b.cast(zero, np.int64), np.float32) * scale
