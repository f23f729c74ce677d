"""Activation functions."""

from netkiln.dialect import Value
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles_each, operation

_PLAIN: dict[str, c.Unary] = {
    "gelu": lambda b, x: x * c.sigmoid(b, 1.702 * x),
    "relu": c.relu,
    "sigmoid": c.sigmoid,
    "silu": c.silu,
    "softplus": c.softplus,
}


@handles_each(_PLAIN)
def plain(function: c.Unary, b: NnefBuilder, x: Value) -> Value:
    return function(b, x)


@operation
def prelu(b: NnefBuilder, x: Value, alpha: Value) -> Value:
    return c.leaky_relu(b, *b.operands(x, alpha))


@operation
def leaky_relu(b: NnefBuilder, x: Value, alpha: float) -> Value:
    return c.leaky_relu(b, x, alpha)


@operation
def elu(b: NnefBuilder, x: Value, alpha: float = 1) -> Value:
    return c.elu(b, x, alpha)


@operation
def selu(
    b: NnefBuilder, x: Value, alpha: float = c.SELU_ALPHA, lambda_: float = c.SELU_SCALE
) -> Value:
    return c.selu(b, x, alpha, lambda_)


@operation
def softabs(b: NnefBuilder, x: Value, epsilon: float) -> Value:
    return b.sqrt(x * x + epsilon)


@operation
def softmax(b: NnefBuilder, x: Value, axes: Ints = (1,)) -> Value:
    return c.softmax(b, x, axes)
