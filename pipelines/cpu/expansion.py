"""A pointwise convolution and the depthwise one after it, with no image between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from netkiln.dialect import Window
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Pointer, vectors
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.pixel_tiles import pixel_tiles
from netkiln.pipelines.cpu.sharing import pieces, share
from netkiln.pipelines.cpu.sliding import filter_pixels, pixels_per_tile
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, index, where


@dataclass(frozen=True)
class _LineBuffer(Buffer):
    """Stands for a batch of images, of which it holds the latest few lines."""

    lines: int

    def __getitem__(self, subscripts: Index | tuple[Index, ...]) -> Pointer:
        assert isinstance(subscripts, tuple)
        _, line, *rest = subscripts
        return super().__getitem__((0, line % self.lines, *rest))

    def rows_of(self, line: Index, first_row: Index) -> Callable[[Index], Pointer]:
        """Finds one line's pixels by their numbers in the batch."""
        return lambda row: self[0, line, row - first_row]


def buffered_lines(window: Window) -> int:
    """A power of two, so that finding a line takes no division."""
    return 1 << (window.axes[0].span - 1).bit_length()


@dataclass(frozen=True)
class ExpansionKernel(Kernel):
    """The image between the two exists only as a few lines of NR channels, in a line buffer.

    for each image, band of lines and panel:  # the jobs; bands compute shared lines twice
        for each line of the result in the band:
            for each line under its windows that the buffer lacks:
                buffer[line] = inner epilogue(the microkernel, for each tile of MR pixels)
            store epilogue(the depthwise convolution of the buffer)
    """

    dot: Dot
    blocks: ChannelBlocks
    mr: int
    window: Window
    images: int
    bands: int

    name = "pointwise_depthwise"

    @property
    def jobs(self) -> Grid:
        return self.images, self.bands, self.blocks.count

    def emit(
        self,
        image: Index,
        band: Index,
        panel: Index,
        *,
        input: Buffer,
        weights: Buffer,
        filter: Buffer,
        inner: Output,
        output: Output,
        **corrections: Buffer,
    ) -> None:
        (_, height, width, _), down = input.shape, self.window.axes[0]
        channel, lines = panel * self.blocks.size, down.positions(height)
        held = Buffer.scratch((1, buffered_lines(self.window), width, self.blocks.size), F32)
        buffer = _LineBuffer(held.start + (0 - channel), input.shape, held.strides, held.shape[1])
        inner, bias = inner.without_bias()
        of_panel = {name: x[0, panel] for name, x in corrections.items()}
        _, _, steps, pitch = weights.shape
        start, stop = share(band, self.bands, lines)
        for covered in self.blocks.cases(panel):
            for line in loop(stop, start=start):
                top = index(down.input_at(line, 0))
                kept = where(index(line) > start, index(max(0, down.span - down.stride)), 0)
                for new in loop((top + down.span).minimum(height), start=(top + kept).maximum(0)):
                    first_row = (image * height + new) * width
                    into_buffer = replace(inner, destination_of=buffer.rows_of(new, first_row))
                    for column, count in pieces(width, self.mr):
                        own_bias = bias and bias + channel
                        tile = Microkernel(self.dot, count, covered, own_bias, **of_panel)
                        rows = [input[image, new, column + at] for at in range(count)]
                        tile.accumulate(rows, weights[0, panel], steps, pitch)
                        tile.store(into_buffer, first_row + column, channel)
                in_batch = image * lines + line
                for pixels in pixel_tiles(
                    self.window, buffer, in_batch, pixels_per_tile(self.window)
                ):
                    for at, lanes in vectors(sum(part.used for part in covered), self.blocks.width):
                        filter_pixels(pixels, filter, channel + at, lanes, output)
