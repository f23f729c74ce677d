"""Convolution with few input channels to a group. It reads the image in whatever layout it has."""

import itertools
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Pointer
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.pixel_tiles import PixelTile, pixel_tiles
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index
from netkiln.pipelines.emit.summation import summing


@dataclass(frozen=True)
class NarrowKernel(Kernel):
    """A direct convolution. `weights` are packed as [group, panel, taps * channels, NR].

    for each line of the result, group and panel:  # the jobs
        for each tile of MR pixels in the line:
            for each tap, and unrolled, each input channel:
                one step of the microkernel, without the pixels for which the tap is padding
            store epilogue(sums)
    """

    window: Window
    lines: int
    groups: int
    mr: int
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
        panel: Index,
        *,
        input: Buffer,
        weights: Buffer,
        output: Output,
    ) -> None:
        (output, bias), inputs = output.without_bias(), input.shape[-1] // self.groups
        channel = group * self.blocks.channels + panel * self.blocks.size
        for lanes in self.blocks.cases(panel):
            for pixels in pixel_tiles(self.window, input, line, self.mr):
                tile = Microkernel(Dot(), len(pixels.cells), lanes, bias and bias + channel)
                for tap in pixels.taps(tile.sums, terms=inputs):
                    first = ravel([*tap, 0], self.window.size) * inputs
                    self._add_row(
                        tile,
                        pixels,
                        pixels.origin(tap, group * inputs),
                        weights[group, panel, first],
                    )
                tile.store(output, pixels.first_row, channel)

    def _add_row(
        self, tile: Microkernel, pixels: PixelTile, origin: Pointer, weights: Pointer
    ) -> None:
        """Cells that are inside the image for the same outputs share a loop."""
        axis, channels = self.window.axes[-1], pixels.input.shape[-1] // self.groups
        column_stride, channel_stride = pixels.input.strides[-2:]
        for inside, run in itertools.groupby(
            range(axis.size), key=lambda cell: [cell in cells for cells in pixels.cells]
        ):
            alike = list(run)
            start, stop = pixels.last_taps if pixels.is_at_border else (alike[0], alike[-1] + 1)
            for cell in summing(stop, tile.sums, start=start, most=len(alike), terms=channels):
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
