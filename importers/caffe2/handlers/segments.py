"""Operators on runs of rows, among them the embedding bags of recommendation models."""

from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.blobs import Blob, Bounded
from netkiln.importers.caffe2.handlers.lookups import row_count
from netkiln.importers.caffe2.indices import (
    Segments,
    checked_indices,
    checked_lengths,
    fixed_integers,
    segments_of,
)
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.importers.compositions import tables
from netkiln.support import require


class _Bag(NamedTuple):
    pooling: str
    decode: tables.Decoder | None  # None for scales and biases in a table of their own


_BAGS = {
    f"SparseLengths{pooling}{storage}": _Bag(pooling, decode)
    for pooling in ("Sum", "WeightedSum", "Mean")
    for storage, decode in {
        "": tables.float_rows,
        "Fused8BitRowwise": tables.fused_8bit_rows,
        "Fused4BitRowwise": tables.fused_4bit_rows,
        "8BitsRowwise": None,
    }.items()
}


def _pooled(b: Builder, pooling: str, rows: Value, segments: Segments) -> Value:
    """An empty segment gives zeros."""
    lengths = b.along(segments.lengths, 0, rows.rank)
    if pooling == "Max":
        largest = b.segment_reduce(rows, segments.starts, segments.stops, "max")
        return b.select(lengths > 0, largest, 0)
    sums = b.segment_reduce(rows, segments.starts, segments.stops, "sum")
    return sums / b.cast(b.maximum(lengths, 1), sums.dtype) if pooling == "Mean" else sums


def _weighted(b: Builder, node: Node, rows: Value) -> Value:
    weights = node.rows(1, rank=1).values
    require(weights.size == rows.shape[0], f"expected a weight per index, not {weights}")
    return rows * b.along(weights, 0, rows.rank)


@handles("LengthsSum", "LengthsMean", "LengthsMax")
def pool_lengths(b: Builder, node: Node) -> Value:
    rows = node.rows(0)
    return _pooled(b, node.type.removeprefix("Lengths"), rows.values, segments_of(b, node, 1, rows))


@handles_each(_BAGS)
def embedding_bags(bag: _Bag, b: Builder, node: Node) -> Value:
    """The inputs are the table, any weights, the indices, the lengths, and any scales."""
    table, weighted = node.input(0), bag.pooling == "WeightedSum"
    indices = checked_indices(b, node, 1 + weighted, row_count(table), rank=1)
    rows = b.gather(table, indices.values)
    if bag.decode is None:
        pairs = node.input(3 + weighted)
        require(pairs.shape == (row_count(table), 2), f"expected a scale and bias per row: {pairs}")
        pairs = b.gather(pairs, indices.values)
        scale, bias = (b.along(b.slice(pairs, 1, at, at + 1), 0, rows.rank) for at in (0, 1))
        rows = b.cast(rows, np.float32) * scale + bias
    else:
        rows = bag.decode(b, rows)
    rows = _weighted(b, node, rows) if weighted else rows
    return _pooled(b, bag.pooling, rows, segments_of(b, node, 2 + weighted, indices))


@handles("EmbeddingBag")
def embedding_bag(b: Builder, node: Node) -> Value:
    """A weighted sum whose segments are given by their starts."""
    table, count, starts = node.input(0), node.input(2).size, fixed_integers(b, node, 3, rank=1)
    rows = b.gather(table, checked_indices(b, node, 2, row_count(table), rank=1).values)
    require(starts.size, "there are no offsets")
    stops = b.pad_axis(b.slice(starts, 0, 1, starts.size), 0, 0, 1, count)
    ordered = (starts <= stops) & b.equal(b.slice(starts, 0, 0, 1), 0)
    starts = b.check(starts, ordered, f"the offsets must rise from 0 to at most {count}")
    return b.segment_reduce(_weighted(b, node, rows), starts, stops, "sum")


@handles("LengthsToRanges")
def lengths_to_ranges(b: Builder, node: Node) -> Value:
    lengths = b.cast(fixed_integers(b, node, 0, rank=1), np.int32)
    return b.stack([b.cumsum(lengths) - lengths, lengths], 1)


def _enumerate_runs(b: Builder, node: Node, lengths: Value, bound: int) -> tuple[Value, Bounded]:
    """Lays runs end to end. For each of `bound` places: its run, and its offset in the run."""
    lengths = checked_lengths(b, lengths, bound, node.operator.inputs[-1])
    count = b.reduce("sum", lengths, [0], keep=False)
    count = b.check(count, count <= bound, f"the result is longer than maxOutputSize, {bound}")
    segments = Segments(lengths, b.cumsum(lengths))
    runs = segments.owners(b, bound)
    starts = b.gather(b.pad_axis(segments.starts, 0, 0, 1), runs)
    return runs, Bounded(c.counting(bound) - starts, count)


def _bound(node: Node, lengths: Value, otherwise: int | None) -> int:
    if lengths.constant is not None:
        return max(int(lengths.constant.sum()), 0)
    require(
        otherwise is not None or node.has("maxOutputSize"),
        "its length depends on values and has no bound; give it the argument `maxOutputSize`, or "
        f"cut the net before it, as with outputs={node.operator.inputs} (--output NAME)",
    )
    return max(node.int("maxOutputSize", otherwise), 0)


def _as_blob(rows: Bounded, values: Value) -> Blob:
    known = rows.count is not None and rows.count.constant is not None
    return values if known else rows.holding(values)


@handles("LengthsRangeFill")
def lengths_range_fill(b: Builder, node: Node) -> Blob:
    lengths = fixed_integers(b, node, 0, rank=1)
    _, offsets = _enumerate_runs(b, node, lengths, _bound(node, lengths, None))
    return _as_blob(offsets, b.cast(offsets.values, np.int32))


@handles("GatherRanges")
def gather_ranges(b: Builder, node: Node) -> list[Blob]:
    x, ranges = node.input(0, rank=1), fixed_integers(b, node, 1, rank=3)
    require(ranges.shape[2] == 2, f"expected pairs of a start and a length, not {ranges}")
    starts, lengths = (b.slice(ranges, 2, at, at + 1) for at in (0, 1))
    inside = (lengths > 0) & (starts >= 0) & (lengths <= x.size - starts)
    message = f"a range in {node.operator.inputs[1]!r} is outside the {x.size} values"
    lengths = b.check(lengths, inside | b.equal(lengths, 0), message)
    totals = b.cast(b.reduce("sum", lengths, [1, 2], keep=False), np.int32)

    starts, lengths = (b.reshape(column, [column.size]) for column in (starts, lengths))
    runs, offsets = _enumerate_runs(b, node, lengths, _bound(node, lengths, lengths.size * x.size))
    return [_as_blob(offsets, b.gather(x, b.gather(starts, runs) + offsets.values)), totals]
