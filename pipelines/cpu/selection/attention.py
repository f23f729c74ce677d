"""Attention as one kernel."""

import math

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.attention import AttentionKernel
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.lone_query import KEYS_AT_ONCE
from netkiln.pipelines.cpu.tiling import ChannelBlocks, best_tile
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.support import is_fixed, possibly
from netkiln.support.sizes import typical

_MOST_UNROLLED = 256  # features of a lone query
_MOST_PANELS, _LEAST_JOBS = 12, 24
_SPARE_BYTES = 40 * 1024
_VECTORS = 2  # of queries: the softmax keeps several registers for each


def _most_panels(b: CpuBackEnd, op: ops.Attention) -> int:
    """That fit in scratch memory, beside a block of keys, values and scores."""
    features, size = op.query.shape[-1] + op.values.shape[-1], _VECTORS * b.vectors.lanes
    room = (b.vectors.cache_bytes - _SPARE_BYTES) // 4 - KEYS_AT_ONCE * (features + size)
    return min(room // ((features + 2) * size), _MOST_PANELS)


def _fills_lanes(b: CpuBackEnd, op: ops.Attention) -> bool:
    queries, depth = op.query.shape[-2:]
    fits = is_fixed(depth, op.values.shape[-1]) and _most_panels(b, op) > 0
    return (
        is_float32(op) and fits and (possibly(queries >= b.vectors.lanes) or _has_dense_rows(b, op))
    )


def _has_dense_rows(b: CpuBackEnd, op: ops.Attention) -> bool:
    query, keys, values = (
        b.view(x, by_element=True).layout for x in (op.query, op.keys, op.values)
    )
    is_short = max(query.shape[-1], values.shape[-1]) <= _MOST_UNROLLED
    return is_short and query.strides[-1] == keys.strides[-2] == values.strides[-1] == 1


@selects(ops.Attention, when=_fills_lanes)
def attention(b: CpuBackEnd, op: ops.Attention, destination: Destination) -> Value:
    *heads, queries, _ = op.query.shape
    blocks = ChannelBlocks(queries, 1 if queries == b.vectors.lanes else _VECTORS, b.vectors.lanes)
    dot = Dot(by_element=b.vectors.by_element)
    tile = best_tile(KEYS_AT_ONCE, blocks.size, b.vectors, dot, (blocks.vectors,))
    scoring = Scoring(op.scale, op.zeroes_nan, op.mask_replaces)
    panels = min(
        ceil_div(typical(blocks.count) * typical(math.prod(heads)), _LEAST_JOBS),
        _most_panels(b, op),
    )
    strides = destination.layout.strides
    kernel = AttentionKernel(
        dot, tuple(heads), blocks, panels, tile.mr, scoring, strides, _has_dense_rows(b, op)
    )
    return b.dispatch(kernel, destination, op.multiply_adds, **b.attention_views(op))
