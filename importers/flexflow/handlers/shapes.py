"""Shapes and the order of axes."""

import math

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers.aten.promotion import promoted
from netkiln.importers.flexflow.node import Datum, Node, as_integer, as_tensor
from netkiln.importers.flexflow.registry import handles
from netkiln.support import NetkilnError, provably, require


@handles("GETATTR")
def attribute(b: Builder, node: Node) -> Datum:
    x = node.tensor()
    match node.line.fields:
        case ["shape"]:
            return x.shape
        case ["ndim"]:
            return x.rank
        case ["T"]:
            return b.transpose(x, reversed(range(x.rank)))
        case ["mT"]:
            return b.move_axis(x, -1, -2)
    raise NetkilnError(f"expected shape, ndim, T or mT, not {list(node.line.fields)}")


@handles("FLAT", settings=("axis", "end_axis"), impostors=("unflatten",))
def flatten(b: Builder, node: Node) -> Value:
    x = node.tensor()
    start = as_integer(node.assume("axis", 1))
    end = node.assume("end_axis", -1, in_doubt=False)
    first, last = normalize_axis(start, x.rank), normalize_axis(end, x.rank)
    require(first <= last, f"axis {start} comes after end_axis {end}")
    merged = math.prod(x.shape[first : last + 1])
    return b.reshape(x, (*x.shape[:first], merged, *x.shape[last + 1 :]))


def _target_shape(node: Node) -> tuple[int, ...]:
    """Sizes, or a tensor to match, as in `expand_as`."""
    match node.arguments():
        case [Value() as other]:
            return other.shape
    return node.sizes()


@handles("RESHAPE", "VIEW", impostors=("view_as_complex", "view_as_real"))
def reshape(b: Builder, node: Node) -> Value:
    return b.reshape(node.tensor(), _target_shape(node))


@handles("EXPAND")
def expand(b: Builder, node: Node) -> Value:
    x, sizes = node.tensor(), _target_shape(node)
    added = len(sizes) - x.rank
    require(added >= 0 and -1 not in sizes[:added], f"cannot expand {x} to {sizes}")
    return b.broadcast(
        x, (x.shape[at - added] if provably(n == -1) else n for at, n in enumerate(sizes))
    )


@handles("TRANSPOSE")
def transpose(b: Builder, node: Node) -> Value:
    x = node.tensor()
    first, second = (normalize_axis(axis, x.rank) for axis in node.integers(2))
    return b.transpose(x, ({first: second, second: first}.get(a, a) for a in range(x.rank)))


@handles("PERMUTE")
def permute(b: Builder, node: Node) -> Value:
    return b.transpose(node.tensor(), node.sizes())


@handles("UNSQUEEZE", settings=("inplace",))
def unsqueeze(b: Builder, node: Node) -> Value:
    return b.unsqueeze(node.tensor(), *node.integers(1))


@handles("CONCAT", inputs=None, settings=("axis",))
def concat(b: Builder, node: Node) -> Value:
    """The comma form has 1 wherever the axis was a keyword, or left out."""
    (axis,) = node.integers(1)
    axis = as_integer(node.assume("axis", axis, in_doubt=axis == 1 and node.graph.form == "comma"))
    return b.concat(promoted(b, *map(as_tensor, node.inputs)), axis)
