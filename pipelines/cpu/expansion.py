"""A pointwise convolution and the depthwise one after it, with no image between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from netkiln.dialect import Window
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Pointer, vectors
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import pieces, share
from netkiln.pipelines.cpu.sliding import STRIP_LENGTH, filter_strip
from netkiln.pipelines.cpu.strips import strips
from netkiln.pipelines.cpu.tile import Tile
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, index, where


@dataclass(frozen=True)
class _Ring(Buffer):
    """Stands for a batch of images, of which it holds the latest few lines."""

    lines: int

    def __getitem__(self, subscripts: Index | tuple[Index, ...]) -> Pointer:
        assert isinstance(subscripts, tuple)
        _, line, *rest = subscripts
        return super().__getitem__((0, line % self.lines, *rest))

    def rows_of(self, line: Index, first_row: Index) -> Callable[[Index], Pointer]:
        """Finds one line's pixels by their numbers in the batch."""
        return lambda row: self[0, line, row - first_row]


def ring_lines(window: Window) -> int:
    """A power of two, so that finding a line takes no division."""
    return 1 << (window.axes[0].span - 1).bit_length()


@dataclass(frozen=True)
class ExpansionKernel(Kernel):
    """A job is one block of channels for a band of lines. Bands compute shared lines twice."""

    dot: Dot
    blocks: ChannelBlocks
    tile_rows: int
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
        block: Index,
        *,
        input: Buffer,
        weights: Buffer,
        filter: Buffer,
        inner: Output,
        output: Output,
        **corrections: Buffer,
    ) -> None:
        (_, height, width, _), down = input.shape, self.window.axes[0]
        channel, lines = block * self.blocks.size, down.positions(height)
        held = Buffer.scratch((1, ring_lines(self.window), width, self.blocks.size), F32)
        ring = _Ring(held.start + (0 - channel), input.shape, held.strides, held.shape[1])
        inner, bias = inner.without_bias()
        of_block = {name: buffer[0, block] for name, buffer in corrections.items()}
        _, _, steps, pitch = weights.shape
        start, stop = share(band, self.bands, lines)
        for covered in self.blocks.cases(block):
            for line in loop(stop, start=start):
                top = index(down.input_at(line, 0))
                kept = where(index(line) > start, index(max(0, down.span - down.stride)), 0)
                for new in loop((top + down.span).minimum(height), start=(top + kept).maximum(0)):
                    first_row = (image * height + new) * width
                    into_ring = replace(inner, destination_of=ring.rows_of(new, first_row))
                    for column, count in pieces(width, self.tile_rows):
                        tile = Tile(self.dot, count, covered, bias and bias + channel, **of_block)
                        pixels = [input[image, new, column + at] for at in range(count)]
                        tile.accumulate(pixels, weights[0, block], steps, pitch)
                        tile.store(into_ring, first_row + column, channel)
                for strip in strips(self.window, ring, image * lines + line, STRIP_LENGTH):
                    for at, lanes in vectors(sum(part.used for part in covered), self.blocks.width):
                        filter_strip(strip, filter, channel + at, lanes, output)
