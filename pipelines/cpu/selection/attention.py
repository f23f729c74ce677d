"""Attention as one kernel."""

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.attention import KEYS_AT_ONCE, AttentionKernel
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES
from netkiln.pipelines.cpu.tiling import ChannelBlocks, best_tile
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import is_float32

_VECTORS = 2  # of queries: the softmax keeps several registers for each


def _fills_lanes(b: CpuBackEnd, op: ops.Attention) -> bool:
    queries, depth = op.query.shape[-2:]
    scratch_rows = depth + op.values.shape[-1] + KEYS_AT_ONCE
    fits = 4 * scratch_rows * _VECTORS * b.vectors.lanes <= SCRATCH_BYTES
    return is_float32(op) and fits and queries >= b.vectors.lanes


@selects(ops.Attention, when=_fills_lanes)
def attention(b: CpuBackEnd, op: ops.Attention, destination: Destination) -> Value:
    *heads, queries, _ = op.query.shape
    blocks = ChannelBlocks(queries, 1 if queries == b.vectors.lanes else _VECTORS, b.vectors.lanes)
    tile = best_tile(KEYS_AT_ONCE, blocks.size, b.vectors, Dot(), (blocks.vectors,))
    scoring = Scoring(op.scale, op.zeroes_nan, op.mask_replaces)
    kernel = AttentionKernel(tuple(heads), blocks, tile.mr, scoring)
    return b.dispatch(kernel, destination, op.multiply_adds, **b.attention_views(op))
