"""Matrix multiplication."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tile import Lookahead, Tile
from netkiln.pipelines.cpu.tiling import Tiling
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index
from netkiln.pipelines.emit.summation import BLOCK, summing

_CACHED_WEIGHT_BYTES = 64 * 1024


@dataclass(frozen=True)
class ProductKernel(Kernel):
    """Independent products, whose `weights` are packed as [product, block, step, channel...]."""

    dot: Dot
    tiling: Tiling
    products: int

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
    ) -> Iterator[tuple[Tile, list[Index], Lookahead | None]]:
        """Loops over a job's tiles, giving each one's rows. Stores what the body sums."""
        product, strip, block, part = job
        tiling, (_, _, steps, pitch) = self.tiling, weights.shape
        channel = block * tiling.blocks.size + (
            product * tiling.blocks.channels if side_by_side else 0
        )
        rows_before = 0 if side_by_side else product * tiling.rows
        output, bias = output.without_bias()
        of_block = {name: buffer[product, block] for name, buffer in corrections.items()}
        weight_bytes = math.prod(weights.shape) * weights.start.dtype.itemsize
        for lanes in tiling.blocks.cases(block):
            for number, first, height in tiling.tiles(strip, part):
                lookahead = None
                if weight_bytes > _CACHED_WEIGHT_BYTES:
                    start = weights[product, block]
                    lookahead = Lookahead.over(start, steps, pitch, number, tiling.tiles_per_strip)
                for row in range(height if tiling.strips > 1 else 0):
                    output[rows_before + first + row].prefetch(channel, tiling.blocks.size)
                tile = Tile(self.dot, height, lanes, bias and bias + channel, **of_block)
                yield tile, [first + row for row in range(height)], lookahead
                tile.store(output, rows_before + first, channel)


@dataclass(frozen=True)
class MatmulKernel(ProductKernel):
    """`input` is [product, row, depth]. With an `order`, that says where in a row a step reads."""

    side_by_side: bool  # as the groups of a convolution are; otherwise one below the other
    summed_in_a_row: int = BLOCK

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
        (product, _, block, _), (_, _, steps, pitch) = job, weights.shape
        tiles = self.tiles(job, weights, corrections, output, side_by_side=self.side_by_side)
        for tile, rows, lookahead in tiles:
            inputs = [input[product, row] for row in rows]
            if order is None:
                panel = weights[product, block]
                tile.accumulate(inputs, panel, steps, pitch, lookahead, block=self.summed_in_a_row)
            else:
                for step in summing(steps, tile.sums):
                    place = order[product, step].element().convert(None)
                    tile.step([row + place for row in inputs], weights[product, block, step])
