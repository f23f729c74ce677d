"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.support import require

_PLAIN: dict[str, c.Unary] = {
    "Abs": Builder.abs,
    "Ceil": Builder.ceil,
    "Cos": Builder.cos,
    "Erf": Builder.erf,
    "Exp": Builder.exp,
    "Floor": Builder.floor,
    "HalfToFloat": lambda b, x: b.cast(x, np.float32),
    "Log": Builder.log,
    "Log1p": Builder.log1p,
    "Mish": c.mish,
    "Neg": Builder.neg,
    "Negative": Builder.neg,
    "Not": Builder.logical_not,
    "Reciprocal": c.reciprocal,
    "Relu": c.relu,
    "Rsqrt": c.rsqrt,
    "Sigmoid": c.sigmoid,
    "Sign": c.sign,
    "Sin": Builder.sin,
    "Softplus": c.softplus,
    "Softsign": c.softsign,
    "Sqr": c.square,
    "Sqrt": Builder.sqrt,
    "Swish": c.silu,
    "Tanh": Builder.tanh,
}


def _clip(b: Builder, x: Value, node: Node) -> Value:
    largest = float(np.finfo(np.float16 if x.dtype == np.float16 else np.float32).max)
    low, high = node.float("min", -largest), node.float("max", largest)
    return b.clamp(x, min(low, high), high)


def _hard_sigmoid(b: Builder, x: Value, node: Node) -> Value:
    return c.hard_sigmoid(b, x, node.float("alpha", 0.2), node.float("beta", 0.5))


def _selu(b: Builder, x: Value, node: Node) -> Value:
    return c.selu(b, x, node.float("alpha", c.SELU_ALPHA), node.float("scale", c.SELU_SCALE))


def _logit(b: Builder, x: Value, node: Node) -> Value:
    margin = node.float("eps", 1e-6)
    x = b.clamp(x, margin, 1 - margin)
    return b.log(x / (1 - x))


def _mod(b: Builder, x: Value, node: Node) -> Value:
    divisor = node.int("divisor")
    require(divisor, "the divisor must not be 0")
    if node.flag("sign_follow_divisor"):
        return c.floor_mod(b, x, divisor)
    return b.rem(x, divisor)


def _bucketize(b: Builder, x: Value, node: Node) -> Value:
    """A value on a boundary falls in the lower bucket."""
    below = b.less(node.floats("boundaries"), b.unsqueeze(x, -1))
    return b.reduce("sum", b.cast(below, np.int32), [-1], keep=False)


def _to_half(b: Builder, x: Value, node: Node) -> Value:
    largest = float(np.finfo(np.float16).max) if node.flag("clip") else math.inf
    return b.cast(b.clamp(x, -largest, largest), np.float16)


_WITH_ARGUMENTS: dict[str, Callable[[Builder, Value, Node], Value]] = {
    "Bucketize": _bucketize,
    "Cast": lambda b, x, node: b.cast(x, node.dtype("to", "FLOAT")),
    "Clip": _clip,
    "Elu": lambda b, x, node: c.elu(b, x, node.float("alpha", 1)),
    "FloatToHalf": _to_half,
    "Gelu": lambda b, x, node: c.gelu(b, x, tanh=node.flag("fast_gelu")),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda b, x, node: c.leaky_relu(b, x, node.float("alpha", 0.01)),
    "Logit": _logit,
    "Mod": _mod,
    "ReluN": lambda b, x, node: b.clamp(x, 0, node.float("n", 6)),
    "ReplaceNaN": lambda b, x, node: b.select(b.equal(x, x), x, node.float("value", 0)),
    "Scale": lambda b, x, node: x * node.float("scale", 1),
    "Selu": _selu,
}


@handles_each(_PLAIN)
def plain(function: c.Unary, b: Builder, node: Node) -> Value:
    return function(b, node.input(0))


@handles_each(_WITH_ARGUMENTS)
def with_arguments(function: Callable[..., Value], b: Builder, node: Node) -> Value:
    return function(b, node.input(0), node)


@handles("PRelu")
def prelu(b: Builder, node: Node) -> Value:
    x, slopes = node.inputs(2)
    return c.leaky_relu(b, x, b.along(slopes, node.channel_axis(x), x.rank))


@handles("BatchBoxCox")
def box_cox(b: Builder, node: Node) -> Value:
    x, *parameters = node.inputs(3)
    powers, shifts = (b.reshape(parameter, x.shape[1:]) for parameter in parameters)
    shifted = b.maximum(x + shifts, 1e-6)
    return b.select(b.equal(powers, 0), b.log(shifted), (b.pow(shifted, powers) - 1) / powers)
