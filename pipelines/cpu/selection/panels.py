"""Chooses a product's MR and NR, and so the panels that its weights are packed into."""

from dataclasses import dataclass

from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.blocks import BlockDot
from netkiln.pipelines.cpu.dots import DepthDot, Dot
from netkiln.pipelines.cpu.tiling import ChannelBlocks, Tiling, best_tile, widest_cached_panel
from netkiln.pipelines.emit.views import View
from netkiln.support import TensorSpec

_MOST_PADDING = 0.03  # of the channels, to fill the last panel


@dataclass(frozen=True)
class Packed:
    dot: Dot
    tiling: Tiling
    operands: dict[str, View]


def tiling_for(
    b: CpuBackEnd, dot: Dot, matrices: TensorSpec, rows: int, input_bytes: int, most_vectors: int
) -> Tiling:
    products, depth, channels = matrices.shape
    unit = b.vectors._replace(lanes=1) if isinstance(dot, DepthDot) else b.vectors
    cached = widest_cached_panel(rows, depth * unit.lanes * matrices.dtype.itemsize)
    widths = tuple(range(1, min(most_vectors, cached) + 1))
    if isinstance(dot, BlockDot):  # which is there to save memory
        spare = -channels % unit.lanes + channels * _MOST_PADDING
        widths = tuple(n for n in widths if -channels % (n * unit.lanes) <= spare)
    vectors = b.once_per_node(
        (matrices, dot), lambda: best_tile(rows, channels, unit, dot, widths).vectors
    )
    vectors = min(vectors, most_vectors)
    return Tiling.choose(
        rows,
        ChannelBlocks(channels, vectors, unit.lanes),
        best_tile(rows, channels, unit, dot, (vectors,)).mr,
        input_bytes=input_bytes // products,
        weight_bytes=matrices.nbytes // products,
        batches=products,
    )
