"""Windows that slide along a line of the result. Padding is never read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.cpu.sharing import cover
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, is_within, unravel
from netkiln.pipelines.emit.register import Index, Register, index, where
from netkiln.pipelines.emit.summation import summing
from netkiln.support import is_fixed, minimum

_SHORT_TILE = 4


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
    is_at_border: bool = False  # a lone pixel, of whose cells only a run knows which are padding

    @property
    def leading_taps(self) -> list[tuple[Index, Index]]:
        """For each leading axis, the range of the window's cells that are not padding."""
        axes = self.window.axes[:-1]
        return list(map(_cells_inside, axes, self.line[1:], self.input.shape[1:-2]))

    @property
    def last_taps(self) -> tuple[Index, Index]:
        """Likewise along the last axis, for a tile at the border."""
        return _cells_inside(self.window.axes[-1], self.column, self.input.shape[-2])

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
        self, tap: Sequence[Index], channel: Index, lanes: Lanes, padding: float = 0
    ) -> Iterator[tuple[Register, list[tuple[int, int]]]]:
        """Each input in one row of the window, with the outputs and cells that read it."""
        last, origin = self.window.axes[-1], self.origin(tap, channel)
        uses = sorted(
            (last.input_at(output, cell) + last.before, output, cell)
            for output, cells in enumerate(self.cells)
            for cell in cells
        )
        for offset, readers in itertools.groupby(uses, key=lambda use: use[0]):
            offset -= last.before
            at = origin + offset * self.input.strides[-2]
            if self.is_at_border:
                held = [Register.constant(padding, at.dtype).splat(lanes.width)]
                with when(
                    is_within(self.column * last.stride + offset, self.input.shape[-2]),
                    carrying=held,
                ):
                    held[0] = at.load(lanes)
            yield (
                held[0] if self.is_at_border else at.load(lanes),
                [(output, cell) for _, output, cell in readers],
            )


def pixel_tiles(window: Window, input: Buffer, line: Index, longest: int) -> Iterator[PixelTile]:
    """Tiles that meet the border get code of their own, and the rest share a loop."""
    *leading, columns = window.output_shape(input.shape[1:-1])
    axis, position = window.axes[-1], unravel(line, (input.shape[0], *leading))
    if not is_fixed(input.shape[-2], axis.before, axis.after):
        for column, length, is_at_border in _any_tiles(axis, input.shape[-2], longest):
            cells = [list(range(axis.size))] * length
            yield PixelTile(
                window, input, position, column, line * columns + column, cells, is_at_border
            )
        return
    length = ceil_div(columns, ceil_div(columns, longest))
    for start, stop, cells in _alike_tiles(axis, input.shape[-2], length):
        for number in loop(stop, start=start):
            column = number * length
            yield PixelTile(window, input, position, column, line * columns + column, cells)


def _cells_inside(axis: WindowAxis, position: Index, extent: int) -> tuple[Index, Index]:
    if not (axis.before or axis.after):
        return 0, axis.size
    first = index(axis.input_at(position, 0))
    start, stop = (
        ((edge - first).maximum(0) + axis.dilation - 1) // axis.dilation for edge in (0, extent)
    )
    return start.minimum(axis.size), stop.minimum(axis.size)


def _any_tiles(axis: WindowAxis, extent: int, longest: int) -> Iterator[tuple[Index, int, bool]]:
    """For a line whose length is in symbols. Pixels near its ends go one by one."""
    columns, lengths = axis.positions(extent), sorted({longest, min(longest, _SHORT_TILE)})[::-1]
    start = minimum(ceil_div(axis.before, axis.stride), columns)
    inner = index(axis._replace(after=0).positions(extent) - start)
    inner = where(inner >= lengths[-1], inner, 0)
    for column, length in cover(start, inner + start, lengths):
        yield column, length, False
    for number in loop(columns - inner):
        yield where(index(number) < start, index(number), inner + number), 1, True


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
