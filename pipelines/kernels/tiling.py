"""The register tile that convolution and matrix multiplication share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.kernel import ChannelBlocks, Epilogue, ceil_div, fma, share
from netkiln.pipelines.kernels.memory import Lanes, Pointer, unravel
from netkiln.pipelines.scalar import Index, index
from netkiln.pipelines.targets import VectorUnit

_MOST_ROWS = 8  # each row's address takes a general register
_MOST_VECTORS = 8
_FMAS_IN_FLIGHT = 8  # fewer independent sums leave the processor waiting
_STRIP_BYTES = 256 * 1024  # of input, to stay in L2 while every block of weights passes over it
_LEAST_WORKGROUPS = 64  # so that no thread waits long for the last one


@dataclass(frozen=True)
class Tiling:
    """Cuts a `rows` by `channels` product into register tiles.

    A workgroup computes one block of channels for one strip of tiles. Consecutive workgroups share
    their part of the larger operand, so that it comes from memory only once.
    """

    rows: int
    tile_rows: int
    blocks: ChannelBlocks
    strips: int
    shares_weights: bool

    @classmethod
    def choose(
        cls,
        rows: int,
        channels: int,
        unit: VectorUnit,
        *,
        input_bytes: int,
        weight_bytes: int,
        packed: ChannelBlocks | None = None,
    ) -> Self:
        """`packed` are the blocks in which the weights are stored already, if they are."""
        widths = range(1, min(ceil_div(channels, unit.lanes), _MOST_VECTORS) + 1)
        shapes = (
            (tile_rows, vectors)
            for tile_rows in range(1, min(rows, _MOST_ROWS) + 1)
            for vectors in ([packed.vectors] if packed else widths)
            if (tile_rows + 1) * vectors + 1 <= unit.registers  # sums, weights, one input
        )
        tile_rows, vectors = min(
            shapes, key=lambda s: _cost(rows, channels, s[0], s[1], unit.lanes)
        )
        blocks = ChannelBlocks(channels, vectors, unit.lanes)
        wanted = max(ceil_div(input_bytes, _STRIP_BYTES), ceil_div(_LEAST_WORKGROUPS, blocks.count))
        # With two tiles or more to a strip, the overlapping last tile stays in one workgroup.
        strips = max(1, min(wanted, ceil_div(rows, tile_rows) // 2))
        return cls(rows, tile_rows, blocks, strips, shares_weights=weight_bytes > input_bytes)

    @property
    def workgroups(self) -> int:
        return self.blocks.count * self.strips

    def block_and_strip(self, workgroup: Index) -> list[Index]:
        if self.shares_weights:
            return unravel(workgroup, (self.blocks.count, self.strips))
        return unravel(workgroup, (self.strips, self.blocks.count))[::-1]

    def tiles(self, strip: Index) -> Iterator[list[Index]]:
        """Loops over a strip's tiles, giving each one's rows.

        The last tile moves back to end at the last row, and computes a few rows again.
        """
        start, stop = share(strip, self.strips, ceil_div(self.rows, self.tile_rows))
        for tile in loop(stop, start=start):
            first = tile * self.tile_rows
            if self.rows % self.tile_rows:
                first = index(first).minimum(self.rows - self.tile_rows)
            yield [first + row for row in range(self.tile_rows)]


def _cost(rows: int, channels: int, tile_rows: int, vectors: int, lanes: int) -> float:
    """The time of one step along the inner dimension, in multiply-adds."""

    def step(vectors: int) -> float:
        loads = tile_rows + 2 * vectors  # weights come from L2, and inputs from L1
        return max(tile_rows * vectors, loads, _FMAS_IN_FLIGHT) + loads / 4 if vectors else 0

    whole, rest = divmod(ceil_div(channels, lanes), vectors)
    return ceil_div(rows, tile_rows) * (whole * step(vectors) + step(rest))


class Tile:
    """The sums for a few rows and one block of channels, held in registers."""

    def __init__(self, rows: int, block: list[Lanes], channel: Index, epilogue: Epilogue) -> None:
        self._block, self._channel, self._epilogue = block, channel, epilogue
        self.sums = [epilogue.initial_sums(channel, lanes) for lanes in block] * rows

    def accumulate(
        self, rows: Sequence[Pointer], weights: Pointer, depth: Index, pitch: int
    ) -> None:
        """Adds the product of `depth` inputs per row, and rows of weights `pitch` apart."""
        sums, vectors = self.sums, len(self._block)
        for step in loop(depth, carrying=sums):
            factors = [(weights + step * pitch).load(lanes.whole()) for lanes in self._block]
            for number, row in enumerate(rows):
                x = (row + step).element().splat(self._block[0].width)
                for at, factor in enumerate(factors, number * vectors):
                    sums[at] = fma(x, factor, sums[at])

    def store(self, rows: Sequence[Pointer]) -> None:
        places = ((row + self._channel, lanes) for row in rows for lanes in self._block)
        for (destination, lanes), sums in zip(places, self.sums, strict=True):
            self._epilogue.store(destination, lanes, sums)
