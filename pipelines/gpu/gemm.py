"""Matrix products, and convolutions as products whose rows are gathered (implicit GEMM)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from netkiln.dialect import Window
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.kernel import Grid
from netkiln.pipelines.emit.register import Index, Register, index
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.gpu.blocks import BlockFormat, BlockReader
from netkiln.pipelines.gpu.dots import Dot
from netkiln.pipelines.gpu.memory import LANES, Buffer, all_of, below, clamped, guarded, lanes_for
from netkiln.pipelines.gpu.output import Output, Run
from netkiln.pipelines.gpu.sliding import inside_image
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.workgroup import Cell, GpuKernel, Shared, barrier, cells, thread_id
from netkiln.support import Shape, possibly

NO_WINDOW = Window(())
SUMMED_IN_A_ROW = 512  # longer sums take a second register tile for their totals


@dataclass(frozen=True)
class Product:
    """`count` independent products. A matrix is an image with no axes but its batch."""

    count: int
    pixels: Shape  # of the result, batch first
    channels: int  # of the input, in one product
    columns: int
    window: Window = NO_WINDOW
    side_by_side: bool = False  # as the groups of a convolution are; or else one below the other

    @property
    def rows(self) -> int:
        return math.prod(self.pixels)

    @property
    def depth(self) -> int:
        return math.prod(self.window.size) * self.channels

    def steps(self, dot: Dot, tiling: Tiling) -> int:
        """Of one workgroup."""
        return ceil_div(self.depth, dot.packed * tiling.depth * tiling.splits)


def stage_granules(dot: Dot, tiling: Tiling) -> int:
    input_pitch, weight_pitch = dot.pitches(tiling)
    return tiling.rows * input_pitch + tiling.depth * weight_pitch


def shared_granules(dot: Dot, tiling: Tiling) -> Any:
    """The slices' sums take the place of the tiles in the end."""
    sums = (tiling.slices > 1) * tiling.slices * tiling.rows * tiling.columns // LANES
    return np.maximum(tiling.stages * stage_granules(dot, tiling), sums)


@dataclass(frozen=True)
class GemmKernel(GpuKernel):
    """`input` is [product, batch, pixel..., channel], and `weights` is [product, word, column...].

    copy the first step's tiles to shared memory, and load the second's into registers
    for each step along the depth:
        for each word of the thread's slice:  sums[MR, NR] += input[MR] * weights[NR]
        store the registers in shared memory, start to load the next, and wait for the others
    add up the slices, and apply the epilogue
    """

    product: Product
    dot: Dot
    tiling: Tiling
    blocks: BlockFormat | None = None  # of the weights

    @property
    def name(self) -> str:
        size = self.product.window.size
        return f"conv_{'x'.join(map(str, size))}" if size else "matmul"

    @property
    def jobs(self) -> Grid:
        product, tiling = self.product, self.tiling
        tiles = ceil_div(product.rows, tiling.rows), ceil_div(product.columns, tiling.columns)
        return product.count, tiling.splits, *tiles

    def emit(
        self, *job: Index, input: Buffer, weights: Buffer, output: Output, **parameters: Buffer
    ) -> None:
        reader = BlockReader(self.blocks, weights, **parameters) if self.blocks else weights
        (number, split, row_tile, column_tile), dot, tiling = job, self.dot, self.tiling
        corner = row_tile * tiling.rows, column_tile * tiling.columns
        steps, stage = self.product.steps(dot, tiling), stage_granules(dot, tiling)
        shared = Shared.allocate(shared_granules(dot, tiling), dot.word)
        fetch = partial(self._fetch, input, reader, number, *corner)
        first, ahead = fetch(split * steps), fetch(split * steps + 1) if possibly(steps > 1) else []
        self._stash(shared, first)
        barrier()

        # The loads are carried around the loop, or a compiler would move them down to their use.
        count, terms = tiling.mr * tiling.nr, tiling.depth // tiling.slices
        held = [*[Register.constant(0, dot.sums)] * count, *ahead]
        for step in summing(steps, held, terms=terms, block=SUMMED_IN_A_ROW, others=len(ahead)):
            held[:count] = self._multiplied(shared + step % tiling.stages * stage, held[:count])
            if ahead and tiling.stages == 1:
                barrier()
            if ahead:
                self._stash(shared + (step + 1) % tiling.stages * stage, held[count:])
                ahead = held[count:]
                with when(index(step) < steps - 2, carrying=ahead):
                    ahead[:] = fetch(split * steps + step + 2)
                held[count:] = ahead
            barrier()
        sums = held[:count]
        granules = self._across_slices(shared, sums) if tiling.slices > 1 else self._own(sums)
        output.store(*(run for found in granules for run in self._runs(job, *found)))

    def _fetch(
        self,
        input: Buffer,
        weights: Buffer | BlockReader,
        number: Index,
        row: Index,
        column: Index,
        step: Index,
    ) -> list[Register]:
        """The thread's part of a step's tiles. Past the end of the depth, it is zeros."""
        first, fetched = step * self.tiling.depth, list[Register]()
        for cell in self._input_cells():
            fetched += self._gather(
                input, number, row + cell.row, first + cell.column * LANES, cell
            )
        for cell in self._weight_cells():
            fetched += self._weights(weights, number, first + cell.row, column, cell)
        return fetched

    def _stash(self, stage: Shared, fetched: list[Register]) -> None:
        dot, tiling, values = self.dot, self.tiling, iter(fetched)
        input_pitch, weight_pitch = dot.pitches(tiling)
        for cell in self._input_cells():
            words = [dot.next_word(values) for _ in range(LANES)]
            cell.store(stage, cell.row * input_pitch + cell.column, words)
        for cell in self._weight_cells():
            at = tiling.rows * input_pitch + dot.weight_row(cell.row) * weight_pitch + cell.column
            cell.store(stage, at, [next(values) for _ in range(LANES)])

    @property
    def _round(self) -> int:
        """The words of depth that the splits cover with a step each."""
        return self.tiling.depth * self.tiling.splits

    def _input_cells(self) -> Iterator[Cell]:
        return cells(self.tiling.rows, self.tiling.depth // LANES, self.threads)

    def _weight_cells(self) -> Iterator[Cell]:
        return cells(self.tiling.depth, self.tiling.columns // LANES, self.threads)

    def _gather(
        self, input: Buffer, number: Index, row: Index, word: Index, cell: Cell
    ) -> list[Register]:
        """A granule of one row of the convolution's matrix, which is never built."""
        product, dot, axes = self.product, self.dot, self.product.window.axes
        batch, *pixel = unravel(clamped(row, product.rows, self.tiling.rows), product.pixels)
        origin = [axis.input_at(position, 0) for axis, position in zip(axes, pixel, strict=True)]
        run, read = dot.longest_run(product.channels), list[Register]()
        for start in range(0, LANES * dot.packed, run):
            depth = index(word * dot.packed + start)
            *tap, channel = unravel(depth, (*product.window.size, product.channels))
            shift = [n * axis.dilation for axis, n in zip(axes, tap, strict=True)]
            at = input[number, batch, *origin] + input.distance(0, 0, *shift, channel)
            place = [corner + offset for corner, offset in zip(origin, shift, strict=True)]
            inside = inside_image(product.window, place, input.shape[2:-1])
            conditions = cell.exists, below(depth, product.depth, self._round * dot.packed), inside
            read += guarded(conditions, partial(dot.read, input, at, run), dot.padding(run))
        return read

    def _weights(
        self,
        weights: Buffer | BlockReader,
        number: Index,
        word: Index,
        first_column: Index,
        cell: Cell,
    ) -> list[Register]:
        columns, words = self.product.columns, list[Register]()
        lanes = lanes_for(columns)
        conditions = (
            cell.exists,
            below(word, ceil_div(self.product.depth, self.dot.packed), self._round),
        )
        for start in range(0, LANES, lanes):
            column = first_column + cell.column * LANES + start
            column = clamped(column, columns, self.tiling.columns, lanes)
            if isinstance(weights, BlockReader):
                load = partial(weights.weights, number, word, column, lanes)
            else:
                load = partial(
                    weights.words, weights[number, word, column * self.dot.packed], lanes
                )
            words += guarded(conditions, load, [Register.constant(0, self.dot.word)] * lanes)
        return words

    def _multiplied(self, stage: Shared, sums: list[Register]) -> list[Register]:
        dot, tiling = self.dot, self.tiling
        (input_pitch, weight_pitch), length = dot.pitches(tiling), tiling.depth // tiling.slices
        slice, thread = self._slice_and_thread()
        inputs = stage + slice * (length // LANES)
        weights = stage + tiling.rows * input_pitch + slice * (length * weight_pitch)
        for word in range(0, length, dot.stride):
            dot.multiply(
                tiling, thread, inputs + word // LANES, weights + word * weight_pitch, sums
            )
        return sums

    def _slice_and_thread(self) -> tuple[Index, Register]:
        thread, size = thread_id(), self.tiling.threads_per_slice
        return (thread // size, thread % size) if self.tiling.slices > 1 else (0, thread)

    def _own(self, sums: list[Register]) -> Iterator[tuple[Cell, Sequence[Register]]]:
        """The thread's sums, granule by granule."""
        rows, columns = self.dot.places(self.tiling, self._slice_and_thread()[1])
        places = (Cell(row, column, None) for row in rows for column in columns)
        return ((cell, sums[n * LANES : (n + 1) * LANES]) for n, cell in enumerate(places))

    def _across_slices(
        self, shared: Shared, sums: list[Register]
    ) -> Iterator[tuple[Cell, Sequence[Register]]]:
        tiling, pitch = self.tiling, self.tiling.columns // LANES

        def place(slice: Index, cell: Cell) -> Index:
            return (slice * tiling.rows + cell.row) * pitch + cell.column

        for cell, granule in self._own(sums):
            words = [total.bitcast(shared.word) for total in granule]
            shared.store(place(self._slice_and_thread()[0], cell), words)
        barrier()
        for cell in cells(tiling.rows, pitch, self.threads):
            cell = cell._replace(row=cell.row % tiling.rows)
            totals = [Register.constant(0, self.dot.sums)] * LANES
            for slice in loop(tiling.slices, carrying=totals):
                terms = (word.bitcast(self.dot.sums) for word in shared.load(place(slice, cell)))
                totals[:] = map(Register.__add__, totals, terms)
            yield cell, totals

    def _runs(self, job: Sequence[Index], cell: Cell, sums: Sequence[Register]) -> Iterator[Run]:
        """The sums of one split lie below those of the one before."""
        (number, split, row_tile, column_tile), product, tiling = job, self.product, self.tiling
        matrix = split if product.side_by_side else split * product.count + number
        row, lanes = row_tile * tiling.rows + cell.row, lanes_for(product.columns)
        for start in range(0, LANES, lanes):
            column = column_tile * tiling.columns + cell.column * LANES + start
            down = row, product.rows, tiling.rows
            across = column, product.columns, tiling.columns
            yield Run(
                matrix * product.rows + clamped(*down),
                clamped(*across, lanes) + (number * product.columns if product.side_by_side else 0),
                sums[start : start + lanes],
                all_of(cell.exists, below(*down), below(*across)),
            )
