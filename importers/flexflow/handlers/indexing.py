"""Indexing and splitting."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.flexflow.node import (
    Argument,
    Datum,
    Node,
    as_integer,
    as_integers,
    as_tensor,
)
from netkiln.importers.flexflow.registry import handles
from netkiln.importers.flexflow.settings import how_to_set
from netkiln.support import NetkilnError, Shape, is_fixed, require, require_all
from netkiln.support.limits import MOST_STEPS, unrolled
from netkiln.support.sizes import indicator


@handles("GETITEM")
def getitem(b: Builder, node: Node) -> Datum:
    source, fields = node.inputs[0], node.arguments()
    require(fields, "it has no index")
    index = fields[0] if len(fields) == 1 else tuple(fields)
    if not isinstance(source, tuple):
        return _indexed(b, as_tensor(source), index if isinstance(index, tuple) else (index,))
    cells = _cells(index, len(source))
    if not isinstance(cells, Span):
        return source[cells]
    return tuple(source[cells.start + at * cells.step] for at in range(cells.length))


def _cells(index: Argument, extent: int) -> int | Span:
    if not isinstance(index, slice):
        require_all(
            [(position := as_integer(index)) >= -extent, position < extent],
            f"{index} is outside a length of {extent}",
        )
        return position + extent * indicator(position < 0)
    start, stop = (None if n is None else as_integer(n) for n in (index.start, index.stop))
    require(
        step := 1 if index.step is None else as_integer(index.step), "a slice's step cannot be zero"
    )
    return Span.sliced(extent, start, stop, step)


def _indexed(b: Builder, x: Value, items: tuple[Argument, ...]) -> Value:
    """Unlike NumPy, PyTorch never moves the axes of a lone list or tensor index to the front."""
    spare = x.rank - sum(item is not None and item is not ... for item in items)
    require(spare >= 0 and sum(item is ... for item in items) <= 1, f"{x} has too few axes for it")
    lookups = sum(isinstance(item, Value | list | tuple) for item in items)
    require(lookups <= 1, "only one index may be a list or a tensor")
    axis = 0
    for item in items:
        rank = x.rank
        if item is ...:
            axis += spare
        elif item is None:
            x, axis = b.unsqueeze(x, axis), axis + 1
        else:
            x = _along(b, x, axis, item)
            axis += x.rank - rank + 1
    return x


def _along(b: Builder, x: Value, axis: int, index: Argument) -> Value:
    if isinstance(index, list | tuple):
        require(not any(isinstance(item, bool) for item in index), "a mask is not supported")
        index = b.constant(as_integers(index), np.int64)
    if isinstance(index, Value):
        require(index.dtype not in (bool, np.uint8), "a mask gives a result of unknown shape")
        return b.gather(x, c.checked_indices(b, index, x.shape[axis]), axis)
    require(not isinstance(index, bool), "a mask is not supported")
    cells = _cells(index, x.shape[axis])
    if isinstance(cells, Span):
        return b.take(x, axis, cells)
    return c.pick(b, x, axis, cells)


@handles(
    "SPLIT", settings=("axis", "size"), impostors=("tensor_split", "hsplit", "vsplit", "dsplit")
)
def split(b: Builder, node: Node) -> Datum:
    x = node.tensor()
    return tuple(c.split(b, x, *_reading(node, x)))


def _reading(node: Node, x: Value) -> tuple[int, Shape]:
    """The field is PyTorch's size, with the axis dropped, but FlexFlow takes it for the axis."""
    (field,) = node.arguments(1)
    size, count = node.assume("size", field, in_doubt=False), _pieces_read(node)
    literal = {
        (axis, _pieces(size, extent)) for axis, extent in enumerate(x.shape) if is_fixed(extent)
    }
    literal = {(axis, sizes) for axis, sizes in literal if sum(sizes) == x.shape[axis]}
    # A lone first piece says nothing about how many there are.
    readings = {r for r in literal if len(r[1]) == count or count < 2 or not isinstance(size, int)}
    if isinstance(size, int) and -x.rank <= size < x.rank and not node.is_given("size"):
        each, rest = divmod(x.shape[size], max(count, 1))
        readings |= {(size % x.rank, (each,) * count)} if count > 1 and not rest else set()

    if node.is_given("axis") or len(readings) != 1:
        listed = " or ".join(f"axis {axis} into {sizes}" for axis, sizes in sorted(readings))
        why = f"the text drops the axis, and {x} could be cut along {listed or 'none exactly'}"
        chosen = as_integer(node.demand("axis", why, min(readings, default=[1])[0]))
        on_axis = {r for r in readings | literal if r[0] == normalize_axis(chosen, x.rank)}
        readings = on_axis & readings or on_axis
        if len(readings) != 1:
            remedy = how_to_set(node.line.name, "size", 1)
            raise NetkilnError(f"cannot tell how {size} cuts axis {chosen} of {x}; set {remedy}")
    axis, sizes = readings.pop()
    node.assume("axis", axis)
    node.assume("size", sizes, in_doubt=(axis, sizes) not in literal)
    return axis, sizes


def _pieces(size: Argument, extent: int) -> Shape:
    if isinstance(size, list | tuple):
        return as_integers(size)
    each = as_integer(size)
    count = -(-extent // each) if each > 0 else 0
    return tuple(min(each, extent - at * each) for at in range(min(count, MOST_STEPS + 1)))


def _pieces_read(node: Node) -> int:
    getters = (line for line in node.graph.readers(node.line.name) if line.op == "GETITEM")
    indices = [field for line in getters for field in line.fields if isinstance(field, int)]
    return len(unrolled(max(indices, default=-1) + 1))
