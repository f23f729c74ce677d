"""Constants, casts and elementwise arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence

from netkiln._errors import require
from netkiln.dialect import Builder, Value
from netkiln.importers import compositions
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder, type_name
from netkiln.importers.nnef.registry import handles_each, operation


@operation
def constant(b: NnefBuilder, shape: Ints, value: Value, *, generic: str = "") -> Value:
    value = b.cast(value, b.dtype_named(generic)) if generic else value
    return b.broadcast(b.reshape(value, ()), shape) if value.size == 1 else b.reshape(value, shape)


@operation
def cast(b: NnefBuilder, input: Value, *, generic: str = "") -> Value:
    """Rounds toward zero as both Khronos runtimes do, although the specification says down."""
    require(generic, "it needs a type, as in cast<scalar>(x)")
    return input if type_name(input.dtype) == generic else b.cast(input, b.dtype_named(generic))


def _whole(rounding: Callable[[Builder, Value], Value]) -> Callable[[Builder, Value], Value]:
    """tract also rounds integers."""
    return lambda b, x: rounding(b, x) if x.dtype.kind == "f" else x


_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    "abs": Builder.abs,
    "acos": compositions.acos,
    "acosh": compositions.acosh,
    "asin": compositions.asin,
    "asinh": compositions.asinh,
    "atan": Builder.atan,
    "atanh": compositions.atanh,
    "ceil": _whole(Builder.ceil),
    "copy": lambda b, x: x,
    "cos": Builder.cos,
    "cosh": compositions.cosh,
    "exp": Builder.exp,
    "floor": _whole(Builder.floor),
    "log": Builder.log,
    "log2": lambda b, x: b.log(x) / math.log(2),
    "neg": Builder.neg,
    "not": Builder.logical_not,
    "rcp": lambda b, x: 1 / x,
    "rsqr": lambda b, x: 1 / (x * x),
    "rsqrt": lambda b, x: 1 / b.sqrt(x),
    "sign": compositions.sign,
    "sin": Builder.sin,
    "sinh": compositions.sinh,
    "sqr": lambda b, x: x * x,
    "sqrt": Builder.sqrt,
    "tan": compositions.tan,
    "tanh": Builder.tanh,
}


@handles_each(_UNARY)
def unary(function: Callable[[Builder, Value], Value], b: NnefBuilder, x: Value) -> Value:
    return function(b, x)


@operation
def round_(b: NnefBuilder, x: Value) -> Value:
    return _whole(compositions.round_half_away if b.is_tract else compositions.round_half_up)(b, x)


_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "add": Builder.add,
    "and": Builder.bitwise_and,
    "div": Builder.div,
    "eq": Builder.equal,
    "ge": lambda b, x, y: x >= y,
    "gt": lambda b, x, y: x > y,
    "le": Builder.less_equal,
    "lt": Builder.less,
    "max": Builder.maximum,
    "min": Builder.minimum,
    "mul": Builder.mul,
    "ne": Builder.not_equal,
    "or": Builder.bitwise_or,
    "pow": compositions.power,
    "sub": Builder.sub,
}


@handles_each(_BINARY)
def binary(function: Callable[..., Value], b: NnefBuilder, x: Value, y: Value) -> Value:
    return function(b, *b.operands(x, y))


@operation
def select(b: NnefBuilder, condition: Value, true_value: Value, false_value: Value) -> Value:
    return b.select(*b.lined_up(condition, *b.unified(true_value, false_value)))


@operation
def clamp(builder: NnefBuilder, x: Value, a: Value, b: Value) -> Value:
    """The lower bound wins where the two cross."""
    x, low, high = builder.operands(x, a, b)
    return builder.maximum(builder.minimum(x, high), low)


@operation
def add_n(b: NnefBuilder, x: Sequence[Value]) -> Value:
    return functools.reduce(b.add, b.operands(*x)) if x else b.tensor([0.0])
