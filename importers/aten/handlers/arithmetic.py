"""Elementwise arithmetic, comparisons and logic."""

import math

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Operand, Scalar
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import converted, floating, promoted
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import is_float, provably, require
from netkiln.support.dtypes import float_info, signed_dtype


def _atan2(b: Builder, y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return b.bitcast(value, signed_dtype(value.dtype)) < 0  # -0.0 too

    slope = b.select(b.equal(b.abs(y), b.abs(x)), c.sign(b, b.abs(y)), b.abs(y / x))
    angle = b.select(is_negative(x), math.pi - b.atan(slope), b.atan(slope))
    return b.select(is_negative(y), -angle, angle)


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    """Equal infinities have no difference."""
    return b.maximum(x, y) + c.log1p(b, b.exp(b.select(b.equal(x, y), 0, -b.abs(x - y))))


_OF_FLOATS: dict[str, c.Unary] = {
    "sqrt": Builder.sqrt,
    "rsqrt": c.rsqrt,
    "reciprocal": c.reciprocal,
    "exp": Builder.exp,
    "exp2": lambda b, x: b.pow(2, x),
    "expm1": c.expm1,
    "log": Builder.log,
    "log2": c.log2,
    "log10": c.log10,
    "log1p": Builder.log1p,
    "erf": Builder.erf,
    "erfc": c.erfc,
    "sin": Builder.sin,
    "cos": Builder.cos,
    "atan": Builder.atan,
    "tanh": Builder.tanh,
    "frac": lambda b, x: x - c.truncate(b, x),
    "isnan": c.is_nan,
    "isinf": lambda b, x: b.equal(b.abs(x), math.inf),
    "isfinite": lambda b, x: b.abs(x) < math.inf,
    **{f.__name__: f for f in (c.tan, c.asin, c.acos, c.sinh, c.cosh, c.asinh, c.acosh, c.atanh)},
    "sigmoid": c.sigmoid,
}
_OF_ANY: dict[str, c.Unary] = {
    "abs": Builder.abs,
    "neg": Builder.neg,
    "sign": c.sign,
    "square": c.square,
    "floor": c.sparing_integers(Builder.floor),
    "ceil": c.sparing_integers(Builder.ceil),
    "round": c.sparing_integers(Builder.round),
    "trunc": c.truncate,
    "logical_not": lambda b, x: ~b.cast(x, bool),
    "bitwise_not": c.bitwise_not,
}


def _logical(function: c.Binary) -> c.Binary:
    return lambda b, lhs, rhs: function(b, b.cast(lhs, bool), b.cast(rhs, bool))


def _on_booleans(logical: c.Binary, otherwise: c.Binary) -> c.Binary:
    return lambda b, lhs, rhs: (logical if lhs.dtype == bool else otherwise)(b, lhs, rhs)


_BITWISE = {"and": Builder.bitwise_and, "or": Builder.bitwise_or, "xor": Builder.bitwise_xor}
_OF_PAIRS: dict[str, c.Binary] = {
    **dict.fromkeys(("mul", "multiply"), _on_booleans(Builder.bitwise_and, Builder.mul)),
    **dict.fromkeys(
        ("max", "maximum", "clamp_min"), _on_booleans(Builder.bitwise_or, Builder.maximum)
    ),
    **dict.fromkeys(
        ("min", "minimum", "clamp_max"), _on_booleans(Builder.bitwise_and, Builder.minimum)
    ),
    "logaddexp": _log_add_exp,
    "floor_divide": c.floor_divide,
    "remainder": c.floor_mod,
    "fmod": Builder.rem,
    "pow": c.power,
    "atan2": lambda b, y, x: _atan2(b, floating(b, y), floating(b, x)),
    **{f"__{name}__": function for name, function in _BITWISE.items()},
    **{f"bitwise_{name}": function for name, function in _BITWISE.items()},
    **{f"logical_{name}": _logical(function) for name, function in _BITWISE.items()},
}
_COMPARISONS: dict[str, c.Binary] = {
    "eq": Builder.equal,
    "ne": Builder.not_equal,
    "lt": Builder.less,
    "le": Builder.less_equal,
    "gt": Builder.greater,
    "ge": Builder.greater_equal,
}


@handles(" ".join(_OF_FLOATS))
def of_floats(b: AtenBuilder, x: Value) -> Value:
    return _OF_FLOATS[b.operator](b, floating(b, x))


@handles(" ".join(_OF_ANY))
def of_any(b: AtenBuilder, x: Value) -> Value:
    return _OF_ANY[b.operator](b, x)


@handles(" ".join(_OF_PAIRS))
def of_pairs(b: AtenBuilder, lhs: Operand, rhs: Operand) -> Value:
    return _OF_PAIRS[b.operator](b, *promoted(b, lhs, rhs))


@handles(" ".join(_COMPARISONS), widens_halves=False)
def compare(b: AtenBuilder, lhs: Operand, rhs: Operand) -> Value:
    """A number is rounded to the tensor's type first."""
    return _COMPARISONS[b.operator](b, *promoted(b, lhs, rhs))


def scaled(b: Builder, x: Value, factor: Scalar) -> Value:
    return x if provably(factor == 1) else x * converted(b, factor, x.dtype)


@handles("add")
def add(b: Builder, x: Operand, other: Operand, alpha: Scalar = 1) -> Value:
    lhs, rhs = promoted(b, x, other)
    return lhs | rhs if lhs.dtype == bool else lhs + scaled(b, rhs, alpha)


@handles("sub subtract")
def subtract(b: Builder, x: Operand, other: Operand, alpha: Scalar = 1) -> Value:
    lhs, rhs = promoted(b, x, other)
    return lhs - scaled(b, rhs, alpha)


@handles("rsub")
def subtract_from(b: Builder, x: Operand, other: Operand, alpha: Scalar = 1) -> Value:
    return subtract(b, other, x, alpha)


@handles("div divide true_divide")
def divide(b: Builder, x: Operand, other: Operand, rounding: str | None = None) -> Value:
    require(rounding in (None, "floor", "trunc"), f"unknown rounding mode {rounding!r}")
    lhs, rhs = promoted(b, x, other, to_float=rounding is None)
    if rounding == "floor":
        return c.floor_divide(b, lhs, rhs)
    return c.truncate(b, lhs / rhs) if rounding else lhs / rhs


@handles("addcmul addcdiv")
def add_combined(b: AtenBuilder, x: Value, lhs: Value, rhs: Value, factor: Scalar = 1) -> Value:
    x, lhs, rhs = promoted(b, x, lhs, rhs)
    return x + (Builder.mul if b.operator == "addcmul" else Builder.div)(
        b, scaled(b, lhs, factor), rhs
    )


@handles("lerp")
def lerp(b: Builder, start: Value, end: Value, weight: Operand) -> Value:
    return c.lerp(b, *promoted(b, start, end, weight))


@handles("logit")
def logit(b: Builder, x: Value, margin: float | None = None) -> Value:
    x = floating(b, x) if margin is None else b.clamp(floating(b, x), margin, 1 - margin)
    return b.log(x / (1 - x))


@handles("round")
def round_to_decimals(b: Builder, x: Value, decimals: int) -> Value:
    return b.round(x * 10.0**decimals) / 10.0**decimals


@handles("clamp clip")
def clamp(b: Builder, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    for bound, limit in (low, "clamp_min"), (high, "clamp_max"):
        if bound is not None:
            x = _OF_PAIRS[limit](b, *promoted(b, x, bound))
    return x


@handles("hardtanh")
def hard_tanh(b: Builder, x: Value, low: Scalar = -1, high: Scalar = 1) -> Value:
    return clamp(b, x, converted(b, low, x.dtype), converted(b, high, x.dtype))


@handles("where")
def where(b: Builder, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return b.select(b.cast(condition, bool), *promoted(b, chosen, otherwise))


@handles("masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, fill: Operand) -> Value:
    return b.select(b.cast(mask, bool), converted(b, fill, x.dtype), x)


@handles("nan_to_num")
def nan_to_num(
    b: Builder, x: Tensor, nan: float | None, high: float | None, low: float | None
) -> Value:
    if not is_float((y := x.value).dtype):
        return y
    largest = float(float_info(y.dtype).max)
    y = b.select(b.equal(x.value, math.inf), largest if high is None else high, y)
    y = b.select(b.equal(x.value, -math.inf), -largest if low is None else low, y)
    return b.select(b.not_equal(x.value, x.value), nan or 0, y)
