"""Operators on runs of rows, among them the embedding bags of recommendation models."""

import math
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.indices import (
    Segments,
    checked_indices,
    checked_lengths,
    integers,
    row_count,
    segments_of,
)
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.importers.compositions import tables
from netkiln.importers.compositions.selection import measured, repeat_positions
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
    weights = node.input(1, rank=1)
    require(weights.size == rows.shape[0], f"expected a weight per index, not {weights}")
    return rows * b.along(weights, 0, rows.rank)


@handles("LengthsSum", "LengthsMean", "LengthsMax")
def pool_lengths(b: Builder, node: Node) -> Value:
    rows = node.input(0)
    segments = segments_of(b, node, 1, row_count(rows))
    return _pooled(b, node.type.removeprefix("Lengths"), rows, segments)


@handles_each(_BAGS)
def embedding_bags(bag: _Bag, b: Builder, node: Node) -> Value:
    """The inputs are the table, any weights, the indices, the lengths, and any scales."""
    table, weighted = node.input(0), bag.pooling == "WeightedSum"
    indices = checked_indices(b, node, 1 + weighted, row_count(table), rank=1)
    rows = b.gather(table, indices)
    if bag.decode is None:
        pairs = node.input(3 + weighted)
        common_shape(
            pairs.shape, (row_count(table), 2), f"expected a scale and bias per row: {pairs}"
        )
        pairs = b.gather(pairs, indices)
        scale, bias = (b.along(b.slice(pairs, 1, at, at + 1), 0, rows.rank) for at in (0, 1))
        rows = b.cast(rows, np.float32) * scale + bias
    else:
        rows = bag.decode(b, rows)
    rows = _weighted(b, node, rows) if weighted else rows
    return _pooled(b, bag.pooling, rows, segments_of(b, node, 2 + weighted, indices.size))


@handles("EmbeddingBag")
def embedding_bag(b: Builder, node: Node) -> Value:
    """A weighted sum whose segments are given by their starts."""
    table, count, starts = node.input(0), node.input(2).size, integers(b, node, 3, rank=1)
    rows = b.gather(table, checked_indices(b, node, 2, row_count(table), rank=1))
    require(starts.size > 0, "there are no offsets")
    stops = b.pad_axis(b.slice(starts, 0, 1, starts.size), 0, 0, 1, count)
    ordered = (starts <= stops) & b.equal(b.slice(starts, 0, 0, 1), 0)
    starts = b.check(starts, ordered, f"the offsets must rise from 0 to at most {count}")
    return b.segment_reduce(_weighted(b, node, rows), starts, stops, "sum")


@handles("LengthsToRanges")
def lengths_to_ranges(b: Builder, node: Node) -> Value:
    lengths = b.cast(integers(b, node, 0, rank=1), np.int32)
    return b.stack([b.cumsum(lengths) - lengths, lengths], 1)


def _enumerate_runs(b: Builder, lengths: Value) -> tuple[Value, Value]:
    """Lays runs end to end. For each place: its run, and its offset in the run."""
    runs = repeat_positions(b, lengths)
    return runs, b.iota(runs.size) - b.gather(b.cumsum(lengths) - lengths, runs)


@handles("LengthsRangeFill")
def lengths_range_fill(b: Builder, node: Node) -> Value:
    return b.cast(_enumerate_runs(b, checked_lengths(b, node, 0))[1], np.int32)


@handles("LengthsToSegmentIds")
def lengths_to_segment_ids(b: Builder, node: Node) -> Value:
    return b.cast(repeat_positions(b, checked_lengths(b, node, 0)), np.int32)


@handles("LengthsTile")
def lengths_tile(b: Builder, node: Node) -> Value:
    x, lengths = node.input(0), checked_lengths(b, node, 1)
    require(lengths.size == row_count(x), f"expected a length for each row of {x}")
    return b.gather(x, repeat_positions(b, lengths))


@handles("GatherRanges")
def gather_ranges(b: Builder, node: Node) -> list[Value]:
    x, ranges = node.input(0, rank=1), integers(b, node, 1, rank=3)
    require(ranges.shape[2] == 2, f"expected pairs of a start and a length, not {ranges}")
    starts, lengths = (b.slice(ranges, 2, at, at + 1) for at in (0, 1))
    inside = (lengths > 0) & (starts >= 0) & (lengths <= x.size - starts)
    message = f"a range in {node.operator.inputs[1]!r} is outside the {x.size} values"
    lengths = b.check(lengths, inside | b.equal(lengths, 0), message)
    totals = b.cast(b.reduce("sum", lengths, [1, 2], keep=False), np.int32)

    starts, lengths = (b.reshape(column, [column.size]) for column in (starts, lengths))
    runs, offsets = _enumerate_runs(b, lengths)
    return [b.gather(x, b.gather(starts, runs) + offsets), totals]


@handles("PackSegments", side_outputs=True)
def pack_segments(b: Builder, node: Node) -> list[Value]:
    """Pads or cuts the segments to one length, and marks the rows that are not padding."""
    x = node.input(1)
    segments = segments_of(b, node, 0, row_count(x))
    if (longest := node.int("max_length", -1)) < 0:
        lengths = b.pad_axis(segments.lengths, 0, 0, 1)
        longest = measured(b, b.reduce("max", lengths, [0]), most=row_count(x))
    is_present = b.iota(longest) < b.unsqueeze(segments.lengths, 1)
    sources = b.select(is_present, b.unsqueeze(segments.starts, 1) + b.iota(longest), row_count(x))
    require(x.dtype == np.float32 or not node.flag("pad_minf"), "`pad_minf` needs float32")
    fill = -math.inf if node.flag("pad_minf") else 0
    return [b.gather(b.pad_axis(x, 0, 0, 1, fill), sources), is_present]


@handles("UnpackSegments")
def unpack_segments(b: Builder, node: Node) -> Value:
    x, lengths = node.input(1), integers(b, node, 0, rank=1)
    require(x.rank >= 2, problem := f"expected a segment for each of {lengths}, not {x}")
    require(x.shape[0] == lengths.size, problem)
    if (longest := node.int("max_length", -1)) >= 0:
        require(x.shape[1] == longest, f"the segments of {x} are not of `max_length`")
        node = node.rebound({0: b.minimum(lengths, longest)})
    runs, offsets = _enumerate_runs(b, checked_lengths(b, node, 0, x.shape[1]))
    rows = b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return b.gather(rows, runs * x.shape[1] + offsets)


@handles("ReversePackedSegs")
def reverse_packed(b: Builder, node: Node) -> Value:
    """Reverses each sequence of [time, batch, feature], and leaves its padding."""
    x = node.input(0, rank=3)
    lengths, times = checked_lengths(b, node, 1, x.shape[0]), b.unsqueeze(b.iota(x.shape[0]), 1)
    require(lengths.size == x.shape[1], f"expected a length for each sequence of {x}")
    sources = b.select(times < lengths, lengths - 1 - times, times)
    rows = b.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
    return b.gather(rows, c.flat_positions(b, sources, 0, x.shape[:2]))
