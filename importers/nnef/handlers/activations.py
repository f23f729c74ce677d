"""Activation functions."""

from collections.abc import Callable

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles_each, operation

_PLAIN: dict[str, Callable[[Builder, Value], Value]] = {
    "gelu": lambda b, x: x * compositions.sigmoid(b, 1.702 * x),
    "relu": compositions.relu,
    "sigmoid": compositions.sigmoid,
    "silu": compositions.silu,
    "softplus": compositions.softplus,
}


@handles_each(_PLAIN)
def plain(function: Callable[[Builder, Value], Value], b: NnefBuilder, x: Value) -> Value:
    return function(b, x)


@operation
def prelu(b: NnefBuilder, x: Value, alpha: Value) -> Value:
    return compositions.leaky_relu(b, *b.operands(x, alpha))


@operation
def leaky_relu(b: NnefBuilder, x: Value, alpha: float) -> Value:
    return compositions.leaky_relu(b, x, alpha)


@operation
def elu(b: NnefBuilder, x: Value, alpha: float = 1) -> Value:
    return compositions.elu(b, x, alpha)


@operation
def selu(b: NnefBuilder, x: Value, alpha: float = 1.67326319, lambda_: float = 1.05070102) -> Value:
    return lambda_ * compositions.elu(b, x, alpha)


@operation
def softabs(b: NnefBuilder, x: Value, epsilon: float) -> Value:
    return b.sqrt(x * x + epsilon)


@operation
def softmax(b: NnefBuilder, x: Value, axes: Ints = (1,)) -> Value:
    return compositions.softmax(b, x, axes)
