"""How a product is cut into register tiles of MR rows by NR channels, and how they are ordered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import CACHE_LINE, Lanes
from netkiln.pipelines.cpu.sharing import cover, share
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid
from netkiln.pipelines.emit.register import Index, Register, index, where
from netkiln.pipelines.vector_units import VectorUnit
from netkiln.support import is_fixed, maximum, minimum, possibly
from netkiln.support.sizes import indicator, typical

_MOST_MR = 8  # each row's address takes a general register
MOST_VECTORS = 8
_FMAS_IN_FLIGHT = 9  # fewer independent sums leave the processor waiting
_ROW_BLOCK_BYTES = 256 * 1024  # to stay in L2 while every panel of weights passes over them
_PANEL_BYTES = 384 * 1024  # to stay in L2 beside the next panel, which is prefetched
_LONE_PANEL_BYTES = 64 * 1024  # a thread that waits for a longer job to end falls asleep
_LEAST_JOBS = 256
_ANY_ROWS = 840  # which stand for a symbol, since every MR divides them
_MOST_REPEATED_ROWS = 0.01
_SHARED_LINE_COST = 1.03  # of blocks that each write a part of a cache line


@dataclass(frozen=True)
class ChannelBlocks:
    """Cuts channels into blocks of `vectors` registers. In a product, their `size` is NR."""

    channels: int
    vectors: int
    width: int

    @property
    def size(self) -> int:
        return self.vectors * self.width

    @property
    def count(self) -> int:
        return ceil_div(self.channels, self.size)

    def size_of(self, block: Index) -> Index:
        is_even = self.channels % self.size == 0 or self.count == 1
        left = self.channels - block * self.size
        return min(self.size, self.channels) if is_even else index(left).minimum(self.size)

    def vectors_of(
        self, block: Index, *, carrying: list[Register] | None = None
    ) -> Iterator[tuple[Index, Lanes]]:
        """Loops over a block's vectors, as `memory.vectors` does."""
        whole, rest = self.size_of(block) // self.width, self.channels % self.width
        for number in loop(whole, carrying=carrying):
            yield number * self.width, Lanes.full(self.width)
        if rest:
            is_last = index(block).equals(self.count - 1) if self.count > 1 else None
            with when(is_last, carrying=carrying):
                yield whole * self.width, Lanes(0, rest, self.width)

    def cases(self, block: Index) -> Iterator[list[Lanes]]:
        """Branches on a block's number, so that a smaller last block gets code of its own."""
        whole, rest = divmod(self.channels, self.size)
        if not (whole and rest):
            yield Lanes.covering(rest or self.size, self.width)
            return
        with when(index(block) < whole):
            yield Lanes.covering(self.size, self.width)
        with when(index(block) >= whole):
            yield Lanes.covering(minimum(rest, self.size), self.width)


class TileShape(NamedTuple):
    cost: float  # of one step along the inner dimension for all tiles, in vector multiply-adds
    mr: int
    vectors: int  # NR, in registers


def widest_cached_panel(rows: int, bytes_per_vector: int) -> int:
    """In vectors. Weights that one tile reads, or that cannot stay anyway, are better wide."""
    if rows == 1:
        return max(_LONE_PANEL_BYTES // typical(bytes_per_vector), 2)
    vectors = ceil_div(_PANEL_BYTES, typical(bytes_per_vector))
    return vectors if possibly(rows > _MOST_MR) and vectors > 1 else MOST_VECTORS


@cache
def best_tile(
    rows: int,
    channels: int,
    unit: VectorUnit,
    dot: Dot,
    widths: Sequence[int] = range(1, MOST_VECTORS + 1),
) -> TileShape:
    rows, channels = rows if is_fixed(rows) else _ANY_ROWS, typical(channels)
    heights = {ceil_div(rows, ceil_div(rows, most)) for most in range(1, _MOST_MR + 1)}
    return min(
        TileShape(_cost(rows, channels, unit.lanes, dot, height, width), height, width)
        for height in heights
        for width in widths
        if dot.registers(height, width) <= unit.registers
    )


def _cost(rows: int, channels: int, lanes: int, dot: Dot, height: int, width: int) -> float:
    vectors = ceil_div(channels, lanes)

    def step(height: int, width: int) -> float:
        loads = height + 2 * width  # weights come from L2, and inputs from L1
        arithmetic = (height + -height % dot.rows + dot.decoding_cost) * width
        # The cores that multiply matrices have twice the pipelines, so loads weigh more there.
        return max(arithmetic, loads, _FMAS_IN_FLIGHT) + loads * dot.rows / 8 if width else 0

    def across(height: int) -> float:
        return vectors // width * step(height, width) + step(height, vectors % width)

    tiles = ceil_div(rows, height)
    short = tiles * height - rows
    total = (tiles - short) * across(height) + short * across(height - 1)
    shares_lines = vectors > width and 4 * width * lanes % CACHE_LINE
    return total * (_SHARED_LINE_COST if shares_lines else 1)


@dataclass(frozen=True)
class Tiling:
    """The rows are cut into `row_blocks` that fit in L2, and the channels into panels of NR.

    A job multiplies one row block by one panel. Where that gives too few jobs for the threads to
    share, each row block is cut again into `splits`.
    """

    rows: int
    mr: int
    blocks: ChannelBlocks
    row_blocks: int
    splits: int

    @classmethod
    def choose(
        cls,
        rows: int,
        blocks: ChannelBlocks,
        mr: int,
        *,
        input_bytes: int,
        weight_bytes: int,
        batches: int,
    ) -> Self:
        tiles = _tile_count(rows, mr)
        most_splits = maximum(1, tiles // (1 + _repeats_rows(rows, mr)))
        wanted = ceil_div(input_bytes + 4 * rows * blocks.channels, _ROW_BLOCK_BYTES)
        row_blocks = minimum(maximum(wanted, 1), most_splits)
        # With large weights, it is better to read the input again for each panel.
        keeps_rows = indicator(row_blocks * weight_bytes <= 2 * blocks.count * input_bytes)
        row_blocks = maximum(row_blocks * keeps_rows, 1)
        wanted = ceil_div(_LEAST_JOBS, batches * row_blocks * blocks.count)
        splits = minimum(wanted, most_splits // row_blocks, tiles)
        return cls(rows, mr, blocks, row_blocks, splits)

    def in_blocks_of(self, rows: int) -> tuple[Self, int]:
        """With row blocks of about so many rows, and no splits. Also the most that one can have."""
        tiles = max(rows // self.mr, 1)
        row_blocks = ceil_div(self.count, tiles)
        if _repeats_rows(self.rows, self.mr) and tiles == 1:
            row_blocks -= 1  # the last block gets a second tile
        has_more = row_blocks * tiles < self.count if is_fixed(self.rows) else True
        return replace(self, row_blocks=row_blocks, splits=1), (tiles + has_more) * self.mr

    @property
    def nr(self) -> int:
        return self.blocks.size

    @property
    def jobs(self) -> Grid:
        return self.row_blocks, self.blocks.count, self.splits

    @property
    def count(self) -> int:
        return _tile_count(self.rows, self.mr)

    @property
    def tiles_per_row_block(self) -> int:
        return maximum(1, ceil_div(self.rows, self.mr) // self.row_blocks)

    def is_lone(self, height: int) -> bool:
        """Whether a tile is likely to be the only one that reads its panel."""
        return height == (self.rows if is_fixed(self.rows) else 1)

    def rows_of(self, row_block: Index) -> tuple[Index, Index]:
        """The range that its tiles cover."""
        tall = self.count - -self.rows % self.mr
        are_alike = not is_fixed(self.rows) or _repeats_rows(self.rows, self.mr)

        def first_row(tile: Index) -> Register:
            row = tile * self.mr - (0 if are_alike else index(tile - tall).maximum(0))
            return where(index(tile) < self.count, index(row), self.rows)

        start, stop = share(row_block, self.row_blocks, self.count)
        return first_row(start), first_row(stop)

    def tiles(
        self, row_block: Index, split: Index, heights: Sequence[int]
    ) -> Iterator[tuple[Index, Index, int]]:
        """Loops over a job's tiles, giving each one's number, first row and height.

        With rows in symbols, those that fill no whole tile get one of the lower `heights`.
        """
        start, stop = share(
            row_block * self.splits + split, self.row_blocks * self.splits, self.count
        )
        if not is_fixed(self.rows):
            end = where(index(stop) < self.count, index(stop * self.mr), self.rows)
            for first, height in cover(
                start * self.mr, end, [self.mr, *(n for n in heights if n < self.mr)]
            ):
                yield first // self.mr, first, height
            return
        height, short = self.mr, -self.rows % self.mr
        if not short or _repeats_rows(self.rows, height):
            for tile in loop(stop, start=start):
                first = tile * height
                yield tile, index(first).minimum(self.rows - height) if short else first, height
            return
        tall = self.count - short
        for tile in loop(index(stop).minimum(tall), start=start):
            yield tile, tile * height, height
        for tile in loop(stop, start=index(start).maximum(tall)):
            yield tile, tile * (height - 1) + tall, height - 1


def _tile_count(rows: int, mr: int) -> int:
    """With rows in symbols, the last whole tile's job also takes those that remain."""
    return ceil_div(rows, mr) if is_fixed(rows) else maximum(rows // mr, minimum(rows, 1))


def _repeats_rows(rows: int, mr: int) -> bool:
    """Whether the last tile moves back over its neighbour, which must then be in the same job.

    Otherwise some tiles are a row shorter, and that doubles the code.
    """
    return is_fixed(rows) and 0 < -rows % mr <= rows * _MOST_REPEATED_ROWS
