"""Keeps the memory busy while a fused kernel multiplies the planes of a block of tiles."""

from dataclasses import dataclass

from netkiln.pipelines.cpu.memory import CACHE_LINE, Buffer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.winograd.tiles import Winograd
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div, ravel
from netkiln.pipelines.emit.register import Index, index


@dataclass(frozen=True)
class BlockPrefetcher:
    """Each plane fetches a share of the pixels of so many `tiles`, as if they lay side by side."""

    winograd: Winograd
    tiles: int

    def fetch_inputs(self, plane: Index, first_tile: Index, input: Buffer) -> None:
        (down, across), (image, row, column) = self.winograd.axes, self.winograd.place(first_tile)
        along = down if self._is_one_column else across
        line, first, count = self._share(
            plane, down.transform.patch, along.tile * along.window.stride
        )
        y = down.window.input_at(down.first_output(row), line)
        x = across.window.input_at(across.first_output(column), 0)
        pitch, channels = input.strides[1 if self._is_one_column else 2], input.shape[-1]
        step = CACHE_LINE // input.start.dtype.itemsize
        runs, length = (1, count * channels) if pitch == channels else (count, channels)
        for run in loop(runs):
            for number in loop(ceil_div(length, step)):
                (input[image, y, x] + (first + run) * pitch + number * step).prefetch()

    def fetch_outputs(self, plane: Index, first_tile: Index, output: Output, channels: int) -> None:
        (down, across), (image, row, column) = self.winograd.axes, self.winograd.place(first_tile)
        along = down if self._is_one_column else across
        line, first, count = self._share(plane, down.tile, along.tile)
        y, x = down.first_output(row) + line * down.window.dilation, across.first_output(column)
        start = ravel([image, y, x], (self.winograd.batch, down.outputs, across.outputs)) + first
        for pixel in loop(count):
            output[start + pixel].prefetch(0, channels)

    @property
    def _is_one_column(self) -> bool:
        return self.winograd.x_axis.extent == 1

    def _share(self, plane: Index, lines: int, pixels_per_tile: int) -> tuple[Index, Index, int]:
        """A line of the tiles, a first pixel in it, and a number of pixels."""
        lines = 1 if self._is_one_column else lines
        parts = ceil_div(self.winograd.planes, lines)
        count = ceil_div(self.tiles * pixels_per_tile, parts)
        return index(plane) // parts, plane % parts * count, count
