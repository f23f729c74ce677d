"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import math
from functools import partial
from typing import Literal

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import handles, handles_each
from netkiln.support import DType, Kind, bits_of, is_float
from netkiln.support.dtypes import float_info

_UNARY: dict[str, c.Unary] = {
    "Abs": Builder.abs,
    "Atan": Builder.atan,
    "Ceil": Builder.ceil,
    "Cos": Builder.cos,
    "Erf": Builder.erf,
    "Exp": Builder.exp,
    "Floor": Builder.floor,
    "Log": Builder.log,
    "Neg": Builder.neg,
    "Round": Builder.round,
    "Sin": Builder.sin,
    "Sqrt": Builder.sqrt,
    "Tanh": Builder.tanh,
    "Not": Builder.logical_not,
    "BitwiseNot": c.bitwise_not,
    "Reciprocal": c.reciprocal,
    "Sign": lambda b, x: b.select(b.equal(x, x), c.sign(b, x), x),
    "IsNaN": c.is_nan,
    **{
        f.__name__.capitalize(): f
        for f in (
            c.acos,
            c.acosh,
            c.asin,
            c.asinh,
            c.atanh,
            c.cosh,
            c.expm1,
            c.log1p,
            c.sinh,
            c.tan,
        )
    },
}
_BITWISE = {"And": Builder.bitwise_and, "Or": Builder.bitwise_or, "Xor": Builder.bitwise_xor}
_BINARY: dict[str, c.Binary] = {
    "Add": Builder.add,
    "Sum": Builder.add,
    "Sub": Builder.sub,
    "Mul": Builder.mul,
    "Div": Builder.div,
    "Max": Builder.maximum,
    "Min": Builder.minimum,
    "Equal": Builder.equal,
    "Less": Builder.less,
    "LessOrEqual": Builder.less_equal,
    "Greater": Builder.greater,
    "GreaterOrEqual": Builder.greater_equal,
    **{
        prefix + name: function for name, function in _BITWISE.items() for prefix in ("", "Bitwise")
    },
}


@handles_each(_UNARY)
def unary(function: c.Unary, b: Builder, x: Value) -> Value:
    return function(b, x)


@handles_each(_BINARY)
def combined(function: c.Binary, b: Builder, *operands: Value) -> Value:
    return functools.reduce(partial(function, b), operands)


@handles("Mean")
def mean(b: Builder, *operands: Value) -> Value:
    return c.total(operands) / len(operands)


@handles("Mod")
def remainder(b: Builder, x: Value, divisor: Value, *, fmod: int) -> Value:
    return b.rem(x, divisor) if fmod else c.floor_mod(b, x, divisor)


@handles("BitShift")
def shift(b: Builder, x: Value, amount: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    """A sign is extended. An amount that is negative or too large shifts all bits out."""
    bits = bits_of(common_dtype(x, amount, kinds=Kind.INTEGER))
    powers = b.constant(2 ** np.arange(bits, dtype=f"uint{bits}"))
    factor, fits = b.gather(powers, b.cast(amount, np.int32)), (amount >= 0) & (amount < bits)
    if direction == "LEFT":
        return b.select(fits, x * b.cast(factor, x.dtype), 0)
    signs = -b.cast(x < 0, x.dtype)
    quotient = b.cast(b.cast(b.bitwise_xor(x, signs), factor.dtype) / factor, x.dtype)
    return b.bitwise_xor(b.select(fits, quotient, 0), signs)


@handles("Pow")
def power(b: Builder, x: Value, exponent: Value) -> Value:
    """The result has the base's type."""
    if is_float(x.dtype):
        return c.power(b, x, b.cast(exponent, x.dtype))
    whole = c.power(b, x, b.cast(exponent, np.int64))
    if not is_float(exponent.dtype):
        return whole
    # Truncating an approximate power would turn 8 into 7, so whole exponents stay exact.
    approximate = b.pow(b.cast(x, exponent.dtype), exponent)
    is_root = b.equal(exponent, 0.5)
    other = b.select(is_root, b.sqrt(b.cast(x, exponent.dtype)), approximate)
    return b.select(b.equal(b.floor(exponent), exponent), whole, b.cast(other, x.dtype))


@handles("Clip", widens_halves=False)
def clip(
    b: Builder, x: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    """A bound that is left out is the type's largest finite number."""
    if is_float(x.dtype):
        largest = float(float_info(x.dtype).max)
        min, max = -largest if min is None else min, largest if max is None else max
    x = x if min is None else b.maximum(x, min)
    return x if max is None else b.minimum(x, max)


@handles("IsInf", widens_halves=False)
def is_infinite(b: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    negative = b.equal(x, -math.inf) & bool(detect_negative)
    return negative | b.equal(x, math.inf) & bool(detect_positive)


@handles("Where")
def where(b: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return b.select(condition, chosen, otherwise)


@handles("Cast", widens_halves=False)
def cast(b: OnnxBuilder, x: Value, *, to: DType) -> Value:
    return b.rounding_cast(x, to)


@handles("BitCast", widens_halves=False)
def bitcast(b: Builder, x: Value, *, to: DType) -> Value:
    """A boolean is a byte."""
    x = b.cast(x, np.uint8) if x.dtype == bool else x
    return b.cast(b.bitcast(x, np.uint8), bool) if to == np.bool_ else b.bitcast(x, to)


@handles("CastLike", widens_halves=False)
def cast_like(b: OnnxBuilder, x: Value, other: Value) -> Value:
    return b.rounding_cast(x, other.dtype)
