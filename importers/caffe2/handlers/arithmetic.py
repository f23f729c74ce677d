"""Functions of several tensors, element by element."""

import functools

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape, is_one
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.support import require, require_all

_BROADCASTING: dict[str, c.Binary] = {
    "Add": Builder.add,
    "Sub": Builder.sub,
    "Mul": Builder.mul,
    "Div": Builder.div,
    "EQ": Builder.equal,
    "NE": Builder.not_equal,
    "LT": Builder.less,
    "Less": Builder.less,
    "LE": Builder.less_equal,
    "GT": Builder.greater,
    "GE": Builder.greater_equal,
    "And": Builder.bitwise_and,
    "Or": Builder.bitwise_or,
    "Xor": Builder.bitwise_xor,
}
_VARIADIC: dict[str, c.Binary] = {
    "Sum": Builder.add,
    "Max": Builder.maximum,
    "Min": Builder.minimum,
}


@handles_each(_BROADCASTING)
def binary(function: c.Binary, b: Builder, node: Node) -> Value:
    """Broadcasts as NumPy does, unless `broadcast=1` asks for the legacy rule."""
    x, y = node.inputs(2)
    return function(b, x, _lined_up(b, node, x, y) if node.flag("broadcast") else y)


def _lined_up(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """`y` matches a run of the axes of `x` that starts at `axis`, or by default ends with them."""
    if is_one(y.size):
        return b.reshape(y, [])
    axis = node.int("axis", -1)
    if letter := node.string("axis_str", ""):
        require(axis == -1 and letter in tuple(node.order), f"axis_str {letter!r} names no axis")
        axis = node.order.index(letter)
    start = x.rank - y.rank if axis == -1 else axis
    shape = (1,) * start + y.shape + (1,) * (x.rank - y.rank - start)
    matches = (is_one(size) or size == full for size, full in zip(shape, x.shape, strict=False))
    require_all(
        [start >= 0, len(shape) == x.rank, *matches],
        f"with broadcast=1, {y} does not line up with {x} from axis {start}",
    )
    return b.reshape(y, shape)


@handles("Pow")
def power(b: Builder, node: Node) -> Value:
    if node.input_count == 1:
        return b.pow(node.input(0), node.float("exponent"))
    return binary(Builder.pow, b, node)


def _check_alike(tensors: list[Value]) -> None:
    for x in tensors:
        common_shape(x.shape, tensors[0].shape, f"its inputs must have one shape, not {tensors}")


@handles_each(_VARIADIC)
def variadic(function: c.Binary, b: Builder, node: Node) -> Value:
    inputs = node.inputs()
    _check_alike(inputs)
    return functools.reduce(functools.partial(function, b), inputs)


@handles("SumRelu")
def sum_relu(b: Builder, node: Node) -> Value:
    return c.relu(b, variadic(Builder.add, b, node))


@handles("Mean")
def mean(b: Builder, node: Node) -> Value:
    return variadic(Builder.add, b, node) / node.input_count


@handles("WeightedSum")
def weighted_sum(b: Builder, node: Node) -> Value:
    """The inputs alternate between a tensor and its weight."""
    inputs = node.inputs()
    tensors, weights = inputs[::2], inputs[1::2]
    require(len(tensors) == len(weights), "it takes pairs of a tensor and a weight")
    _check_alike(tensors)
    return c.total(x * b.reshape(w, []) for x, w in zip(tensors, weights, strict=True))


@handles("Where")
def where(b: Builder, node: Node) -> Value:
    condition, chosen, otherwise = node.inputs(3)
    if node.flag("broadcast_on_rows"):
        require(chosen.rank, "there are no rows to broadcast on")
        condition = b.along(condition, 0, chosen.rank)
    return b.select(condition, chosen, otherwise)
