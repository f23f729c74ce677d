"""Look-ups and scatters by index."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.indices import checked_indices, integers, row_count, segments_of
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.compositions.selection import measured
from netkiln.importers.compositions.tables import fused_8bit_rows
from netkiln.support import require
from netkiln.support.limits import unrolled


@handles("Gather", "BatchGather")
def gather(b: Builder, node: Node) -> Value:
    table = node.input(0)
    axis = node.axis(table.rank, 0) if node.type == "Gather" else normalize_axis(1, table.rank)
    wrap = node.type == "Gather" and node.flag("wrap_indices", default=axis == 0)
    indices = checked_indices(b, node, 1, table.shape[axis], wrap=wrap)
    if axis and node.flag("match_outer"):
        return c.gather_batched(b, table, indices, axis)
    return b.gather(table, indices, axis)


@handles("BatchPermutation")
def batch_permutation(b: Builder, node: Node) -> Value:
    x, order = node.inputs(2)
    common_shape(order.shape, [row_count(x)], f"{order} must have an index for each row of {x}")
    return b.gather(x, checked_indices(b, node, 1, row_count(x)))


@handles("GatherND")
def gather_nd(b: Builder, node: Node) -> Value:
    table, indices = node.inputs(2)
    return c.gather_nd(b, table, b.cast(indices, np.int64), wrap=False)


@handles("Embedding")
def embedding(b: Builder, node: Node) -> Value:
    """The index `padIdx` gives zeros."""
    table, given = node.input(0, rank=2), integers(b, node, 1)
    is_padding = b.equal(given, node.int("padIdx", -1))
    unpadded = node.rebound({1: b.select(is_padding, 0, given)})
    rows = b.gather(table, checked_indices(b, unpadded, 1, row_count(table)))
    return b.select(b.unsqueeze(is_padding, -1), 0, rows)


@handles("GatherFused8BitRowwise")
def gather_fused(b: Builder, node: Node) -> Value:
    table = node.input(0, rank=2)
    indices = checked_indices(b, node, 1, row_count(table), rank=1)
    return fused_8bit_rows(b, b.gather(table, indices))


@handles("Fused8BitRowwiseQuantizedToFloat")
def decode_fused(b: Builder, node: Node) -> Value:
    return fused_8bit_rows(b, node.input(0))


@handles("OneHot")
def one_hot(b: Builder, node: Node) -> Value:
    size = node.size(1)
    indices = checked_indices(b, node, 0, size, rank=1)
    return b.cast(b.equal(b.unsqueeze(indices, 1), b.iota(size)), np.float32)


@handles("BatchOneHot")
def batch_one_hot(b: Builder, node: Node) -> Value:
    """Column j of the input is compared with the next `lengths[j]` values."""
    x, values = node.input(0, rank=2), node.input(2)
    segments = segments_of(b, node, 1, values.size)
    require(segments.lengths.size == x.shape[1], f"expected a length for each column of {x}")
    columns = b.gather(x, segments.owners(b, values.size), axis=1)
    return b.cast(b.equal(columns, b.reshape(values, [values.size])), x.dtype)


@handles("ScatterAssign")
def scatter_assign(b: Builder, node: Node) -> Value:
    target, _, slices = node.inputs(3)
    indices = checked_indices(b, node, 1, row_count(target))
    updates = b.reshape(slices, (indices.size, *target.shape[1:]))
    return b.scatter(target, b.reshape(indices, [indices.size]), updates, "replace")


@handles("SparseToDense")
def sparse_to_dense(b: Builder, node: Node) -> Value:
    values, extent = node.input(1), node.int("output_first_dim", 0)
    if extent <= 0 and node.input_count == 3:
        extent = row_count(node.input(2))
    elif extent <= 0:
        ends = b.pad_axis(integers(b, node, 0, rank=1) + 1, 0, 0, 1)
        extent = measured(b, b.reduce("max", ends, [0]))
    indices = checked_indices(b, node, 0, extent, rank=1)
    return b.scatter(b.full((extent, *values.shape[1:]), 0, values.dtype), indices, values, "sum")


@handles("BatchSparseToDense")
def batch_sparse_to_dense(b: Builder, node: Node) -> Value:
    values = node.input(2, rank=1)
    width = (
        node.input(3, rank=2).shape[1] if node.input_count == 4 else node.count("dense_last_dim")
    )
    columns = checked_indices(b, node, 1, width, rank=1)
    segments = segments_of(b, node, 0, columns.size)
    batch = segments.lengths.size
    places = segments.owners(b, columns.size) * width + columns
    dense = b.full((batch * width,), node.float("default_value", 0), values.dtype)
    return b.reshape(b.scatter(dense, places, values, "replace"), (batch, width))


@handles("SparseToDenseMask")
def sparse_to_dense_mask(b: Builder, node: Node) -> list[Value]:
    """The last value for each id in `mask` wins, and other ids are ignored."""
    ids, values, default = integers(b, node, 0, rank=1), node.input(1), node.input(2)
    mask = np.array(node.ints("mask"))
    require(mask.size == len(set(mask)) > 0 and mask.min() >= 0, "`mask` must list distinct ids")
    count = ids.size
    common_shape(values.shape, (count, *default.shape), f"{values} must be {count} of {default}")
    matches = b.cast(b.equal(b.unsqueeze(ids, 1), mask), np.int32)
    places = (
        b.cast(b.reduce("sum", matches * np.arange(1, mask.size + 1), [1], keep=False), np.int64)
        - 1
    )
    shape: tuple[int, ...] = mask.shape
    if node.input_count == 4:
        segments = segments_of(b, node, 3, count)
        places = b.select(places < 0, -1, places + segments.owners(b, count) * mask.size)
        shape = (segments.lengths.size, mask.size)
    nothing = b.full((math.prod(shape),), count, np.int32)
    sources = b.scatter(nothing, places, b.cast(b.iota(count), np.int32), "replace")
    sources = b.reshape(sources, shape)
    return [b.gather(b.concat([values, b.unsqueeze(default, 0)], 0), sources), sources < count]


@handles("FillExamplesWithIndicator")
def fill_examples(b: Builder, node: Node) -> Value:
    """Spreads the rows over the places where the indicator is not zero."""
    x, marked = node.input(0), b.not_equal(integers(b, node, 1, rank=1), 0)
    rows, ones = row_count(x), b.cast(marked, np.int64)
    enough = b.reduce("sum", ones, [0]) >= rows
    seen = b.check(b.cumsum(ones), enough, f"the indicator marks fewer than {rows} places")
    return b.gather(b.pad_axis(x, 0, 1, 1), seen * ones)


@handles("SparseLabelSplit")
def sparse_label_split(b: Builder, node: Node) -> list[Value]:
    """Gives each label's values, then each label's example numbers, then each value's rank."""
    node = node.rebound({at: b.reshape(x, [x.size]) for at, x in enumerate(node.inputs(3))})
    count, values = node.count("num_labels"), node.input(2)
    labels, items = checked_indices(b, node, 1, count), values.size // count
    members = b.cast(b.equal(b.unsqueeze(labels, 1), c.counting(count)), np.int64)
    ranks = b.reduce("sum", b.cumsum(members) * members, [1], keep=False) - 1
    even = b.equal(b.reduce("sum", members, [0]), items)
    ranks = b.check(ranks, even, f"each label must occur {items} times")
    examples = b.cast(segments_of(b, node, 0, labels.size).owners(b, values.size), np.int32)
    by_label = (b.scatter(x, labels * items + ranks, x, "replace") for x in (values, examples))
    pieces = [
        b.slice(x, 0, at * items, (at + 1) * items) for x in by_label for at in unrolled(count)
    ]
    return [*pieces, b.cast(ranks, np.int32)]
