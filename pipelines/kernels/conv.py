"""Direct convolution on channels-last images."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from netkiln._specs import Shape
from netkiln.dialect import Window
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.matmul import ProductKernel
from netkiln.pipelines.kernels.memory import Buffer, Pointer, unravel
from netkiln.pipelines.kernels.tail import Output
from netkiln.pipelines.scalar import Index, Scalar, index, where


@dataclass(frozen=True)
class ConvKernel(ProductKernel):
    """A tile's rows are output pixels, numbered through the batch so that small images fill tiles.

    No padded copy of the image exists: a pixel whose tap falls outside reads `padding` instead.
    """

    window: Window
    skips_padding: bool  # where a whole tile would read it, if it holds zeros

    @property
    def name(self) -> str:
        return f"conv_{'x'.join(map(str, self.window.size))}"

    def emit(
        self,
        *job: Index,
        input: Buffer,
        weights: Buffer,
        output: Output,
        padding: Buffer | None = None,
        **corrections: Buffer,
    ) -> None:
        group, _, block, _ = job
        blocks, taps = self.tiling.blocks, self._runs(input)
        steps, pitch = weights.shape[2] // math.prod(taps), weights.shape[3]
        images = input.shape[0], *self.window.output_shape(input.shape[1:-1])
        first_input = group * (input.shape[-1] // self.products)
        for tile, rows, lookahead in self.tiles(job, weights, corrections):
            pixels = [unravel(row, images) for row in rows]
            for run in loop(math.prod(taps), carrying=tile.sums):
                cells, matters = self._cells(
                    input, padding, pixels, unravel(run, taps), first_input
                )
                length = steps if matters is None else where(matters, index(steps), 0)
                done = run * steps
                ahead = lookahead and lookahead + done
                tile.accumulate(cells, weights[group, block, done], length, pitch, ahead)
            tile.store(output, rows[0], group * blocks.channels + block * blocks.size)

    def _runs(self, input: Buffer) -> Shape:
        """The window as a grid of contiguous runs of input."""
        last, is_dense = self.window.axes[-1], input.strides[-2] == input.shape[-1]
        if is_dense and self.products == last.dilation == 1 and last.before == last.after == 0:
            return *self.window.size[:-1], 1
        return self.window.size

    def _cells(
        self,
        input: Buffer,
        padding: Buffer | None,
        pixels: Sequence[Sequence[Index]],
        tap: Sequence[Index],
        channel: Index,
    ) -> tuple[list[Pointer], Scalar | None]:
        """Where each pixel reads a run, and whether any of them needs to."""
        axes = self.window.axes
        places = [list(map(WindowAxis.input_at, axes, pixel[1:], tap)) for pixel in pixels]
        cells = [input[pixel[0], *at, channel] for pixel, at in zip(pixels, places, strict=True)]
        if padding is None:
            return cells, None
        inside = [self._is_inside(at, input.shape[1:-1]) for at in places]
        cells = [cell.where(flag, padding.start) for cell, flag in zip(cells, inside, strict=True)]
        return cells, functools.reduce(operator.or_, inside) if self.skips_padding else None

    def _is_inside(self, place: Sequence[Index], image: Shape) -> Scalar:
        triples = zip(self.window.axes, place, image, strict=True)
        conditions = (
            is_within(at, extent) for axis, at, extent in triples if axis.before + axis.after
        )
        return functools.reduce(operator.and_, conditions)


def is_within(position: Index, extent: int) -> Scalar:
    return (index(position) >= 0) & (index(position) < extent)
