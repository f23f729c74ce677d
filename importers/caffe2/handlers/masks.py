"""Operators that choose by masks."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.indices import integers, row_count, segments_of
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.compositions.selection import true_positions
from netkiln.support import require

# Whether a column is masked in a row. Caffe2's own manual has them the other way round.
_TRIANGLES: dict[str, c.Binary] = {
    "upper": Builder.greater,
    "lower": Builder.less,
    "upperdiag": Builder.greater_equal,
    "lowerdiag": Builder.less_equal,
}


def _mask(node: Node, position: int, rows: int | None = None) -> Value:
    mask, name = node.input(position, rank=1), node.operator.inputs[position]
    require(mask.dtype == bool, f"{name!r} must hold booleans, but is {mask}")
    require(rows is None or mask.size == rows, f"the mask {mask} must have {rows} elements")
    return mask


@handles("BooleanMask", side_outputs=True)
def boolean_mask(b: Builder, node: Node) -> list[Value]:
    x = node.input(0)
    places = true_positions(b, _mask(node, 1, row_count(x)))
    return [b.gather(x, places), places]


@handles("BooleanMaskLengths")
def boolean_mask_lengths(b: Builder, node: Node) -> Value:
    marks = b.cast(_mask(node, 1), node.input(0).dtype)
    segments = segments_of(b, node, 0, marks.size)
    return b.segment_reduce(marks, segments.starts, segments.stops, "sum")


@handles("BooleanUnmask")
def boolean_unmask(b: Builder, node: Node) -> Value:
    """The inputs alternate between a mask and its values. The first mask to mark a place has it."""
    require(node.input_count % 2 == 0, "it takes pairs of a mask and its values")
    count = _mask(node, 0).size
    result, is_open = b.full((count,), 0, node.input(1).dtype), b.full((count,), True, bool)
    for at in range(0, node.input_count, 2):
        claims, values = _mask(node, at, count) & is_open, node.input(at + 1, rank=1)
        marks = b.cast(claims, np.int64)
        fits = b.equal(b.reduce("sum", marks, [0]), values.size)
        problem = f"{node.operator.inputs[at + 1]!r} must have a value for each place that it fills"
        sources = b.check(b.cumsum(marks), fits, problem)
        result = b.select(claims, b.gather(b.pad_axis(values, 0, 1, 0), sources), result)
        is_open &= ~claims
    return b.check(result, ~is_open, "a place is marked by no mask")


@handles("Conditional")
def conditional(b: Builder, node: Node) -> Value:
    _, chosen, otherwise = node.inputs(3)
    common_shape(chosen.shape, otherwise.shape, f"{chosen} and {otherwise} differ in shape")
    return b.select(b.along(_mask(node, 0, row_count(chosen)), 0, chosen.rank), chosen, otherwise)


@handles("SequenceMask")
def sequence_mask(b: Builder, node: Node) -> Value:
    """Sees its input as [batch, row, column, repeat], and fills some columns of each row."""
    x, mode = node.input(0), node.string("mode", "")
    first = node.axis(x.rank, 0, "batch") + 1 if node.has("batch") else 0
    last = node.axis(x.rank, 0, "repeat_from_axis") if node.has("repeat_from_axis") else x.rank
    axis = node.axis(x.rank, 1)
    require(first <= axis <= last, "`batch`, `axis` and `repeat_from_axis` must rise")
    repeats = node.has("repeat_from_axis")
    require(mode == "sequence" or not repeats, "only the mode 'sequence' has `repeat_from_axis`")
    parts = x.shape[:first], x.shape[first:axis], x.shape[axis:last], x.shape[last:]
    cells = b.reshape(x, map(math.prod, parts))
    rows, columns = (c.positions(b, cells, at) for at in (1, 2))
    if mode in _TRIANGLES:
        masked = _TRIANGLES[mode](b, columns, rows)
    else:
        require(mode in ("sequence", "window"), f"there is no mode {mode!r}")
        given = integers(b, node, 1)
        require(given.size >= rows.size, f"expected a number for each of {rows.size} rows: {given}")
        given = b.gather(b.reshape(given, [given.size]), rows)
        radius = node.int("radius", 10)
        masked = columns >= given if mode == "sequence" else b.abs(columns - given) > radius
    fill = 0 if node.flag("grad") else node.float("fill_val", -math.inf)
    return b.reshape(b.select(masked, fill, cells), x.shape)
