"""Convolution with few input channels to a group. It reads the image in whatever layout it has."""

import itertools
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Pointer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.strips import Strip, strips
from netkiln.pipelines.cpu.tile import Tile
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index
from netkiln.pipelines.emit.summation import summing


@dataclass(frozen=True)
class NarrowKernel(Kernel):
    """`weights` are packed as [group, block, tap and input channel, output channel]."""

    window: Window
    lines: int
    groups: int
    longest_strip: int
    blocks: ChannelBlocks

    @property
    def name(self) -> str:
        return f"narrow_{'x'.join(map(str, self.window.size))}"

    @property
    def jobs(self) -> Grid:
        return self.lines, self.groups, self.blocks.count

    def emit(
        self,
        line: Index,
        group: Index,
        block: Index,
        *,
        input: Buffer,
        weights: Buffer,
        output: Output,
    ) -> None:
        (output, bias), inputs = output.without_bias(), input.shape[-1] // self.groups
        channel = group * self.blocks.channels + block * self.blocks.size
        for lanes in self.blocks.cases(block):
            for strip in strips(self.window, input, line, self.longest_strip):
                tile = Tile(Dot(), len(strip.cells), lanes, bias and bias + channel)
                for tap in strip.taps(tile.sums, terms=inputs):
                    first = ravel([*tap, 0], self.window.size) * inputs
                    self._add_row(
                        tile, strip, strip.origin(tap, group * inputs), weights[group, block, first]
                    )
                tile.store(output, strip.first_row, channel)

    def _add_row(self, tile: Tile, strip: Strip, origin: Pointer, weights: Pointer) -> None:
        """Cells that are inside the image for the same outputs share a loop."""
        axis, channels = self.window.axes[-1], strip.input.shape[-1] // self.groups
        column_stride, channel_stride = strip.input.strides[-2:]
        for inside, run in itertools.groupby(
            range(axis.size), key=lambda cell: [cell in cells for cells in strip.cells]
        ):
            alike = list(run)
            for cell in summing(alike[-1] + 1, tile.sums, start=alike[0], terms=channels):
                under_first = origin + axis.input_at(0, cell) * column_stride
                for channel in range(channels):
                    offsets = (
                        output * axis.stride * column_stride + channel * channel_stride
                        for output in range(len(inside))
                    )
                    inputs = [
                        under_first + at if ok else None
                        for at, ok in zip(offsets, inside, strict=True)
                    ]
                    tile.step(inputs, weights + (cell * channels + channel) * self.blocks.size)
