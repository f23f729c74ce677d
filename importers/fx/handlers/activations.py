"""Activation functions."""

import warnings

from netkiln._errors import require
from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.fx.node import Datum, Node, as_integer
from netkiln.importers.fx.registry import handles
from netkiln.importers.fx.settings import how_to_set
from netkiln.importers.pytorch.promotion import floating

_FUSED: dict[int, c.Unary] = {
    10: lambda b, x: x,
    11: c.relu,
    12: c.sigmoid,
    13: Builder.tanh,
    14: c.gelu,
}


def activated(b: Builder, x: Value, code: int) -> Value:
    """Applies the activation that a layer's field names."""
    require(code in _FUSED, f"{code} is no activation; those are {min(_FUSED)} to {max(_FUSED)}")
    return _FUSED[code](b, x)


def _function(node: Node, choices: tuple[str, ...], *, in_doubt: bool = False) -> str:
    """FlexFlow writes any function whose name contains that of the first choice as that one."""
    named = node.line.stem.rstrip("_")
    if named in choices[1:] and not in_doubt:
        why = f"by its name its function is {named}, which FlexFlow writes as {node.line.op}"
        node.demand("function", why, named)
    return node.choose("function", choices, in_doubt=in_doubt)


@handles("RELU", settings=("function", "negative_slope", "inplace"), impostors=("prelu", "rrelu"))
def relu(b: Builder, node: Node) -> Value:
    x, sixth = node.tensor(), node.line.stem == "relu6"  # a common name for a plain nn.ReLU
    if sixth and not node.is_given("function"):
        warnings.warn(
            f"node {node.line.name!r} runs as a plain ReLU. If it was F.relu6, which FlexFlow "
            f"writes alike, set {how_to_set(node.line.name, 'function', 'relu6')}",
            stacklevel=1,
        )
    match _function(node, ("relu", "relu6", "leaky_relu"), in_doubt=sixth):
        case "relu6":
            return b.minimum(c.relu(b, x), 6)
        case "leaky_relu":
            return c.leaky_relu(b, x, node.assume("negative_slope", 0.01))
    return c.relu(b, x)


@handles("TANH", settings=("function", "inplace"))
def tanh(b: Builder, node: Node) -> Value:
    x = floating(b, node.tensor())
    match _function(node, ("tanh", "hardtanh", "atanh", "arctanh", "tanhshrink")):
        case "hardtanh":
            return b.clamp(x, -1, 1)
        case "atanh" | "arctanh":
            return c.atanh(b, x)
        case "tanhshrink":
            return x - b.tanh(x)
    return b.tanh(x)


@handles("SIGMOID")
def sigmoid(b: Builder, node: Node) -> Value:
    return c.sigmoid(b, floating(b, node.tensor()))


@handles("ELU", settings=("alpha", "inplace"))
def elu(b: Builder, node: Node) -> Value:
    return c.elu(b, node.tensor(), node.assume("alpha", 1.0))


@handles("GELU", settings=("approximate",))
def gelu(b: Builder, node: Node) -> Value:
    return c.gelu(b, node.tensor(), tanh=node.choose("approximate", ("none", "tanh")) == "tanh")


@handles("SOFTMAX", settings=("axis", "function"), impostors=("gumbel_softmax",))
def softmax(b: Builder, node: Node) -> Value:
    x, axes = node.tensor(), [as_integer(node.assume("axis", -1))]
    is_log = node.line.stem == "log_softmax"
    choices = ("log_softmax", "softmax") if is_log else ("softmax", "log_softmax")
    function = node.choose("function", choices, in_doubt=is_log)
    return c.softmax(b, x, axes) if function == "softmax" else c.log_softmax(b, x, axes)


@handles("DROPOUT", "IDENTITY", "CONTIGUOUS", impostors=("is_contiguous", "native_dropout"))
def identity(b: Builder, node: Node) -> Datum:
    return node.inputs[0]
