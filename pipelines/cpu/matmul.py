"""Matrix multiplication."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer
from netkiln.pipelines.cpu.microkernel import Microkernel, Prefetcher
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import Tiling
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index
from netkiln.pipelines.emit.summation import BLOCK, summing
from netkiln.support import possibly
from netkiln.support.sizes import typical

_CACHED_WEIGHT_BYTES = 64 * 1024


@dataclass(frozen=True)
class ProductKernel(Kernel):
    """`products` are the matrices of a batch, or the groups of a grouped convolution.

    `weights` are packed as [product, panel, K / KR, NR * KR], so `pitch` is NR * KR. For codes,
    `corrections` account for the zero points.
    """

    dot: Dot
    tiling: Tiling
    products: int

    heights: ClassVar[Sequence[int]] = 7, 6, 5, 4, 3, 2, 1

    @property
    def jobs(self) -> Grid:
        return self.products, *self.tiling.jobs

    def tiles(
        self,
        job: tuple[Index, ...],
        weights: Buffer,
        corrections: dict[str, Buffer],
        output: Output,
        *,
        side_by_side: bool = True,
    ) -> Iterator[tuple[Microkernel, list[Index], Prefetcher | None]]:
        """Loops over a job's tiles, giving each one's rows. Stores what the body sums."""
        product, row_block, panel, split = job
        tiling, (_, _, steps, pitch) = self.tiling, weights.shape
        channel = panel * tiling.nr + (product * tiling.blocks.channels if side_by_side else 0)
        rows_before = 0 if side_by_side else product * tiling.rows
        output, bias = output.without_bias()
        of_panel = {name: buffer[product, panel] for name, buffer in corrections.items()}
        weight_bytes = math.prod(weights.shape) * weights.start.dtype.itemsize
        for lanes in tiling.blocks.cases(panel):
            for number, first, height in tiling.tiles(row_block, split, self.heights):
                prefetcher = None
                if typical(weight_bytes) > _CACHED_WEIGHT_BYTES and not tiling.is_lone(height):
                    start = weights[product, panel]
                    prefetcher = Prefetcher.over(
                        start, steps, pitch, number, tiling.tiles_per_row_block
                    )
                for row in range(height if possibly(tiling.row_blocks > 1) else 0):
                    output[rows_before + first + row].prefetch(channel, tiling.nr)
                tile = Microkernel(self.dot, height, lanes, bias and bias + channel, **of_panel)
                yield tile, [first + row for row in range(height)], prefetcher
                tile.store(output, rows_before + first, channel)


@dataclass(frozen=True)
class MatmulKernel(ProductKernel):
    """A GEMM. `input` is [product, row, K], and is read where it lies, without packing.

        for each product, row block, panel and split:  # the jobs
            for each tile of MR rows in the split:
                run the microkernel over K, prefetching some of the next panel if weights are large
                store epilogue(sums)

    With an `order`, step k reads `input[row, order[k]]`, which absorbs a channel shuffle.
    """

    side_by_side: bool  # as the groups of a convolution are; otherwise one below the other
    streams: int = 1  # in which a tile reads a panel that no other reads
    kc: int = BLOCK

    name = "matmul"

    def emit(
        self,
        *job: Index,
        input: Buffer,
        weights: Buffer,
        output: Output,
        order: Buffer | None = None,
        **corrections: Buffer,
    ) -> None:
        (product, _, panel, _), (_, _, steps, pitch) = job, weights.shape
        tiles = self.tiles(job, weights, corrections, output, side_by_side=self.side_by_side)
        for tile, rows, prefetcher in tiles:
            inputs = [input[product, row] for row in rows]
            if order is None:
                start = weights[product, panel]
                streams = self.streams if self.tiling.is_lone(len(rows)) else 1
                tile.accumulate(
                    inputs, start, steps, pitch, prefetcher, kc=self.kc, streams=streams
                )
            else:
                for step in summing(steps, tile.sums):
                    place = order[product, step].element().convert(None)
                    tile.step([row + place for row in inputs], weights[product, panel, step])
