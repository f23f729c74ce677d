"""Embeddings and embedding bags."""

import math
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Known
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions import tables
from netkiln.importers.unavailable import Unavailable
from netkiln.support import require

_SUM, _MEAN, _MAX = range(3)


def _rows(b: Builder, table: Tensor, indices: Value) -> Value:
    require(table.rank and table.encoding is None, f"{table} is no table")
    return b.gather(table.value, c.checked_indices(b, indices, table.shape[0], wrap=False))


@handles("embedding")
def embedding(b: Builder, table: Tensor, indices: Value, *_: Known) -> Value:
    return _rows(b, table, indices)


class _Bags:
    """Runs of indices. Without offsets, each row of a matrix of indices is one."""

    def __init__(self, b: Builder, indices: Value, offsets: Value | None, is_closed: bool) -> None:
        count = indices.size
        if offsets is None:
            require(indices.rank == 2, f"without offsets, the indices must be a matrix: {indices}")
            ends = b.iota(indices.shape[0] + 1) * indices.shape[1]
        else:
            require(offsets.rank == 1 and offsets.size >= is_closed, f"{offsets} are no offsets")
            ends = b.concat(
                [b.cast(offsets, np.int64), b.full((int(not is_closed),), count, np.int64)], 0
            )
        starts, self._stops = b.slice(ends, 0, 0, ends.size - 1), b.slice(ends, 0, 1, ends.size)
        in_order = (starts >= 0) & (starts <= self._stops) & (self._stops <= count)
        self._starts = b.check(starts, in_order, f"offsets must rise from 0 to at most {count}")
        self._b = b
        self.indices = b.reshape(indices, [count])

    def reduce(self, kind: ops.Reduction, rows: Value) -> Value:
        return self._b.segment_reduce(rows, self._starts, self._stops, kind)


def _weighted(b: Builder, rows: Value, weights: Value | None) -> Value:
    return rows if weights is None else rows * b.reshape(b.cast(weights, rows.dtype), (-1, 1))


@handles("embedding_bag")
def embedding_bag(
    b: Builder,
    table: Tensor,
    indices: Value,
    offsets: Value | None,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Value | None = None,
    is_closed: bool = False,
    padding_index: int | None = None,
) -> tuple[Value, Unavailable, Unavailable, Unavailable]:
    """An empty bag gives zeros."""
    require(mode in (_SUM, _MEAN, _MAX) and table.rank == 2, f"cannot pool {table} in mode {mode}")
    bags = _Bags(b, indices, offsets, is_closed)
    rows = _weighted(b, _rows(b, table, bags.indices), weights)
    counts = b.full((indices.size, 1), True, bool)
    if padding_index is not None:
        counts = b.unsqueeze(b.not_equal(bags.indices, padding_index % table.shape[0]), 1)
        rows = b.select(counts, rows, -math.inf if mode == _MAX else 0)
    y = bags.reduce("max" if mode == _MAX else "sum", rows)
    if mode != _SUM:
        sizes = bags.reduce("sum", b.cast(counts, np.int32))
        y = b.select(sizes > 0, y if mode == _MAX else y / b.cast(sizes, y.dtype), 0)
    unused = Unavailable("only the first result of an embedding bag is supported")
    return y, unused, unused, unused


@handles("_embedding_bag _embedding_bag_forward_only")
def native_embedding_bag(b: AtenBuilder, *arguments: Any) -> Any:
    """Here a padding index of -1 means none."""
    *others, padding_index = arguments
    return call(b, "embedding_bag", [*others, None if padding_index == -1 else padding_index])


def _decoder(b: AtenBuilder) -> tables.Decoder:
    return tables.fused_4bit_rows if "4bit" in b.operator else tables.fused_8bit_rows


@handles("quantized::embedding_bag_byte_rowwise_offsets")
@handles("quantized::embedding_bag_4bit_rowwise_offsets")
def rowwise_embedding_bag(
    b: AtenBuilder,
    table: Tensor,
    indices: Value,
    offsets: Value | None = None,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    is_pruned: bool = False,
    weights: Value | None = None,
    row_of_index: Tensor | None = None,
    is_closed: bool = False,
) -> Value:
    """PyTorch sums, whatever the mode. A pruned table has no row for the indices mapped to -1."""
    bags = _Bags(b, indices, offsets, is_closed)
    if is_pruned and row_of_index is not None and row_of_index.spec.size != 1:
        places = _rows(b, row_of_index, bags.indices)
        decoded = _decoder(b)(b, _rows(b, table, b.maximum(places, 0)))
        decoded = b.select(b.unsqueeze(places >= 0, 1), decoded, 0)
    else:
        decoded = _decoder(b)(b, _rows(b, table, bags.indices))
    return bags.reduce("sum", _weighted(b, decoded, weights))


@handles("quantized::embedding_bag_byte_unpack quantized::embedding_bag_4bit_unpack")
@handles("fbgemm_gpu::Fused8BitRowwiseQuantizedToFloat")
def unpack(b: AtenBuilder, table: Value) -> Value:
    return _decoder(b)(b, table)
