"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles_each

_PLAIN: dict[str, Callable[[Builder, Value], Value]] = {
    "Abs": Builder.abs,
    "Ceil": Builder.ceil,
    "Cos": Builder.cos,
    "Erf": Builder.erf,
    "Exp": Builder.exp,
    "Floor": Builder.floor,
    "Log": Builder.log,
    "Negative": Builder.neg,
    "Not": Builder.logical_not,
    "Reciprocal": lambda b, x: 1 / x,
    "Relu": compositions.relu,
    "Rsqrt": lambda b, x: 1 / b.sqrt(x),
    "Sigmoid": compositions.sigmoid,
    "Sin": Builder.sin,
    "Sqr": lambda b, x: x * x,
    "Sqrt": Builder.sqrt,
    "Tanh": Builder.tanh,
}

_WITH_ARGUMENTS: dict[str, Callable[[Builder, Value, Node], Value]] = {
    "Cast": lambda b, x, node: b.cast(x, node.dtype("to", "FLOAT")),
    "Clip": lambda b, x, node: b.clamp(
        x, node.float("min", -math.inf), node.float("max", math.inf)
    ),
    "ReluN": lambda b, x, node: b.clamp(x, 0, node.float("n", 6)),
    "Scale": lambda b, x, node: x * node.float("scale", 1),
}


@handles_each(_PLAIN)
def plain(function: Callable[[Builder, Value], Value], b: Builder, node: Node) -> Value:
    return function(b, *node.inputs(1))


@handles_each(_WITH_ARGUMENTS)
def with_arguments(function: Callable[..., Value], b: Builder, node: Node) -> Value:
    return function(b, *node.inputs(1), node)
