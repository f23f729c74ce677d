"""Constants, casts and elementwise arithmetic."""

import functools
from collections.abc import Sequence

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder, type_name
from netkiln.importers.nnef.registry import handles_each, operation
from netkiln.support import require


@operation
def constant(b: NnefBuilder, shape: Ints, value: Value, *, generic: str = "") -> Value:
    value = b.cast(value, b.dtype_named(generic)) if generic else value
    return b.broadcast(b.reshape(value, ()), shape) if value.size == 1 else b.reshape(value, shape)


@operation
def cast(b: NnefBuilder, input: Value, *, generic: str = "") -> Value:
    """Rounds toward zero as both Khronos runtimes do, although the specification says down."""
    require(generic, "it needs a type, as in cast<scalar>(x)")
    return input if type_name(input.dtype) == generic else b.cast(input, b.dtype_named(generic))


_UNARY: dict[str, c.Unary] = {
    "abs": Builder.abs,
    "acos": c.acos,
    "acosh": c.acosh,
    "asin": c.asin,
    "asinh": c.asinh,
    "atan": Builder.atan,
    "atanh": c.atanh,
    "ceil": c.sparing_integers(Builder.ceil),
    "copy": lambda b, x: x,
    "cos": Builder.cos,
    "cosh": c.cosh,
    "exp": Builder.exp,
    "floor": c.sparing_integers(Builder.floor),
    "log": Builder.log,
    "log2": c.log2,
    "neg": Builder.neg,
    "not": Builder.logical_not,
    "rcp": c.reciprocal,
    "rsqr": lambda b, x: 1 / (x * x),
    "rsqrt": c.rsqrt,
    "sign": c.sign,
    "sin": Builder.sin,
    "sinh": c.sinh,
    "sqr": c.square,
    "sqrt": Builder.sqrt,
    "tan": c.tan,
    "tanh": Builder.tanh,
}


@handles_each(_UNARY)
def unary(function: c.Unary, b: NnefBuilder, x: Value) -> Value:
    return function(b, x)


@operation
def round_(b: NnefBuilder, x: Value) -> Value:
    return c.sparing_integers(c.round_half_away if b.is_tract else c.round_half_up)(b, x)


_BINARY: dict[str, c.Binary] = {
    "add": Builder.add,
    "and": Builder.bitwise_and,
    "div": Builder.div,
    "eq": Builder.equal,
    "ge": Builder.greater_equal,
    "gt": Builder.greater,
    "le": Builder.less_equal,
    "lt": Builder.less,
    "max": Builder.maximum,
    "min": Builder.minimum,
    "mul": Builder.mul,
    "ne": Builder.not_equal,
    "or": Builder.bitwise_or,
    "pow": c.power,
    "sub": Builder.sub,
}


@handles_each(_BINARY)
def binary(function: c.Binary, b: NnefBuilder, x: Value, y: Value) -> Value:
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
