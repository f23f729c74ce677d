"""Activation functions."""

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.promotion import floating
from netkiln.importers.flexflow.graph import IDENTITIES
from netkiln.importers.flexflow.node import Datum, Node, as_integer
from netkiln.importers.flexflow.registry import handles
from netkiln.support import require

_KEEP_AXES = frozenset({"CONTIGUOUS", "FLOAT", "TO", "TYPE_AS"})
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


def _function(node: Node, choices: tuple[str, ...]) -> str:
    """FlexFlow writes any function whose name contains that of the first choice as that one.

    A node's name is no proof, since it may be a module's: `relu6` is often a plain nn.ReLU.
    """
    if (named := node.line.stem.rstrip("_")) in choices[1:]:
        why = f"by its name it may be {named} or {choices[0]}, which FlexFlow writes alike"
        node.demand("function", why, named)
    return node.choose("function", choices, in_doubt=False)


@handles("RELU", settings=("function", "negative_slope", "inplace"), impostors=("prelu", "rrelu"))
def relu(b: Builder, node: Node) -> Value:
    x = node.tensor()
    match _function(node, ("relu", "relu6", "leaky_relu")):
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
    x = node.tensor()
    if x.rank > 2 and not _weighs_a_sum(node):
        node.demand("axis", "the text drops its axis, which may be the channels or the last", 1)
    axes = [as_integer(node.assume("axis", -1))]
    is_log = node.line.stem == "log_softmax"
    choices = ("log_softmax", "softmax") if is_log else ("softmax", "log_softmax")
    function = node.choose("function", choices, in_doubt=is_log)
    return c.softmax(b, x, axes) if function == "softmax" else c.log_softmax(b, x, axes)


def _weighs_a_sum(node: Node) -> bool:
    """Whether a product goes on to sum over its last axis, as attention does."""
    readers = node.graph.readers_beyond(node.line.name, IDENTITIES | _KEEP_AXES)
    return any(line.op in ("BATCH_MATMUL", "LINEAR") for line in readers)


@handles("DROPOUT", "IDENTITY", "CONTIGUOUS", impostors=("is_contiguous", "native_dropout"))
def identity(b: Builder, node: Node) -> Datum:
    return node.inputs[0]
