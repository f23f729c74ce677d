"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from netkiln._specs import DType
from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import handles

_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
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
    "BitwiseNot": lambda b, x: b.bitwise_xor(x, np.array(-1).astype(x.dtype)),
    "Reciprocal": lambda b, x: 1 / x,
    "Sign": lambda b, x: b.select(b.equal(x, x), c.sign(b, x), x),
    "IsNaN": lambda b, x: b.not_equal(x, x),
}
_COMPOSED = {
    f.__name__.title(): f
    for f in (c.acos, c.acosh, c.asin, c.asinh, c.atanh, c.cosh, c.sinh, c.tan)
}
_BITWISE = {"And": Builder.bitwise_and, "Or": Builder.bitwise_or, "Xor": Builder.bitwise_xor}
_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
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
    "Greater": lambda b, lhs, rhs: lhs > rhs,
    "GreaterOrEqual": lambda b, lhs, rhs: lhs >= rhs,
    **{
        prefix + name: function for name, function in _BITWISE.items() for prefix in ("", "Bitwise")
    },
}


@handles(" ".join(_UNARY))
def unary(b: OnnxBuilder, x: Value) -> Value:
    return _UNARY[b.operator](b, x)


@handles(" ".join(_COMPOSED), widens_halves=True)
def composed(b: OnnxBuilder, x: Value) -> Value:
    return _COMPOSED[b.operator](b, x)


@handles(" ".join(_BINARY))
def combined(b: OnnxBuilder, *operands: Value) -> Value:
    return functools.reduce(partial(_BINARY[b.operator], b), operands)


@handles("Mean", widens_halves=True)
def mean(b: Builder, *operands: Value) -> Value:
    return c.total(operands) / len(operands)


@handles("Mod")
def remainder(b: Builder, x: Value, divisor: Value, *, fmod: int) -> Value:
    return (c.truncated_mod if fmod else c.floor_mod)(b, x, divisor)


@handles("Pow", widens_halves=True)
def power(b: Builder, x: Value, exponent: Value) -> Value:
    """The result has the base's type."""
    if x.dtype.kind == "f":
        return c.power(b, x, b.cast(exponent, x.dtype))
    whole = c.power(b, x, b.cast(exponent, np.int64))
    if exponent.dtype.kind != "f":
        return whole
    # Truncating an approximate power would turn 8 into 7, so whole exponents stay exact.
    approximate = b.pow(b.cast(x, exponent.dtype), exponent)
    is_root = b.equal(exponent, 0.5)
    other = b.select(is_root, b.sqrt(b.cast(x, exponent.dtype)), approximate)
    return b.select(b.equal(b.floor(exponent), exponent), whole, b.cast(other, x.dtype))


@handles("Clip")
def clip(
    b: Builder, x: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    x = x if min is None else b.maximum(x, min)
    return x if max is None else b.minimum(x, max)


@handles("IsInf")
def is_infinite(b: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    negative = b.equal(x, -math.inf) & bool(detect_negative)
    return negative | b.equal(x, math.inf) & bool(detect_positive)


@handles("Where")
def where(b: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return b.select(condition, chosen, otherwise)


@handles("Cast")
def cast(b: Builder, x: Value, *, to: DType) -> Value:
    return b.cast(x, to)


@handles("CastLike")
def cast_like(b: Builder, x: Value, other: Value) -> Value:
    return b.cast(x, other.dtype)
