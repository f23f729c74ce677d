"""Windows that slide along a line of the result. Padding is never read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.register import Index, Register, index
from netkiln.pipelines.emit.summation import summing


@dataclass(frozen=True)
class PixelTile:
    """A few neighbouring output pixels along the last spatial axis.

    Along the other axes padding narrows the loops, and along this one it is known in advance.
    """

    window: Window
    input: Buffer
    line: Sequence[Index]  # the batch, and the position along the leading axes
    column: Index
    first_row: Index  # of the output
    cells: list[list[int]]  # for each output, its cells along the last axis that are not padding

    @property
    def leading_taps(self) -> list[tuple[Index, Index]]:
        """For each leading axis, the range of the window's cells that are not padding."""
        ranges: list[tuple[Index, Index]] = []
        for axis, at, extent in zip(
            self.window.axes[:-1], self.line[1:], self.input.shape[1:-2], strict=True
        ):
            first = index(axis.input_at(at, 0))
            start, stop = (
                ((edge - first).maximum(0) + axis.dilation - 1) // axis.dilation
                for edge in (0, extent)
            )
            padded = axis.before or axis.after
            ranges.append(
                (start.minimum(axis.size), stop.minimum(axis.size)) if padded else (0, axis.size)
            )
        return ranges

    def taps(self, totals: list[Register], *, terms: int) -> Iterator[list[Index]]:
        """Loops over the window's leading axes. `terms` are a cell's, or 0 if nothing is summed."""
        ranges, size = self.leading_taps, self.window.size

        def nest(tap: list[Index]) -> Iterator[list[Index]]:
            if (axis := len(tap)) == len(ranges):
                yield tap
                return
            (start, stop), inner = ranges[axis], terms * math.prod(size[axis + 1 :])
            for cell in summing(stop, totals, start=start, most=size[axis], terms=inner):
                yield from nest([*tap, cell])

        return nest([])

    def origin(self, tap: Sequence[Index], channel: Index) -> Pointer:
        """The input under the first output, were there no padding along the last axis."""
        *leading, last = self.window.axes
        batch, *position = self.line
        subscripts = map(WindowAxis.input_at, leading, position, tap)
        return self.input[batch, *subscripts, self.column * last.stride, channel]

    def inputs(
        self, tap: Sequence[Index], channel: Index, lanes: Lanes
    ) -> Iterator[tuple[Register, list[tuple[int, int]]]]:
        """Each input in one row of the window, with the outputs and cells that read it."""
        last, origin = self.window.axes[-1], self.origin(tap, channel)
        uses = sorted(
            (last.input_at(output, cell), output, cell)
            for output, cells in enumerate(self.cells)
            for cell in cells
        )
        for offset, readers in itertools.groupby(uses, key=lambda use: use[0]):
            x = (origin + offset * self.input.strides[-2]).load(lanes)
            yield x, [(output, cell) for _, output, cell in readers]


def pixel_tiles(window: Window, input: Buffer, line: Index, longest: int) -> Iterator[PixelTile]:
    """Tiles that meet the border get code of their own, and the rest share a loop."""
    *leading, columns = window.output_shape(input.shape[1:-1])
    axis, position = window.axes[-1], unravel(line, (input.shape[0], *leading))
    length = ceil_div(columns, ceil_div(columns, longest))
    for start, stop, cells in _alike_tiles(axis, input.shape[-2], length):
        for number in loop(stop, start=start):
            column = number * length
            yield PixelTile(window, input, position, column, line * columns + column, cells)


def _alike_tiles(
    axis: WindowAxis, extent: int, length: int
) -> Iterator[tuple[int, int, list[list[int]]]]:
    """Ranges of tiles with the same cells. Only tiles near a border need looking at."""
    columns = axis.positions(extent)
    count, near = ceil_div(columns, length), max(axis.before, axis.after) + 1

    def cells_of(tile: int) -> list[list[int]]:
        return [
            [cell for cell in range(axis.size) if 0 <= axis.input_at(column, cell) < extent]
            for column in range(columns)[tile * length : (tile + 1) * length]
        ]

    looked_at = sorted({*range(count)[:near], *range(count)[-near:]})
    starts = [next(alike) for _, alike in itertools.groupby(looked_at, cells_of)]
    for start, stop in itertools.pairwise([*starts, count]):
        yield start, stop, cells_of(start)
