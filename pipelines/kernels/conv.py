"""Direct convolution on channels-last images."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netkiln._specs import Shape
from netkiln.dialect import Window
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.matmul import ProductKernel
from netkiln.pipelines.kernels.memory import Buffer, unravel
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
        (group, _, block, _), axes, image = job, self.window.axes, input.shape[1:-1]
        steps, pitch = weights.shape[2] // math.prod(self.window.size), weights.shape[3]
        images = input.shape[0], *self.window.output_shape(image)
        first_input = group * (input.shape[-1] // self.products)
        for tile, rows, lookahead in self.tiles(job, weights, corrections, output):
            pixels = [unravel(row, images) for row in rows]
            corners = [
                [axis.input_at(at, 0) for axis, at in zip(axes, p[1:], strict=True)] for p in pixels
            ]
            origins = [
                input[p[0], *corner, first_input] for p, corner in zip(pixels, corners, strict=True)
            ]
            runs, taps_per_run = self._runs(input, corners)
            for line in loop(math.prod(self.window.size[:-1]), carrying=tile.sums):
                for run in loop(runs, carrying=tile.sums):
                    tap = [*unravel(line, (1, *self.window.size[:-1]))[1:], run]
                    moves = [cell * axis.dilation for cell, axis in zip(tap, axes, strict=True)]
                    cells = [
                        origin + sum(map(operator.mul, moves, input.strides[1:]))
                        for origin in origins
                    ]
                    length = taps_per_run * steps
                    if padding:
                        inside = [
                            self._is_inside(map(operator.add, at, moves), image) for at in corners
                        ]
                        cells = [
                            c.where(ok, padding.start) for c, ok in zip(cells, inside, strict=True)
                        ]
                        if self.skips_padding:
                            length = where(functools.reduce(operator.or_, inside), index(length), 0)
                    done = (line * axes[-1].size + run) * steps
                    ahead = lookahead and lookahead + done
                    tile.accumulate(cells, weights[group, block, done], length, pitch, ahead)

    def _runs(self, input: Buffer, corners: Sequence[Sequence[Index]]) -> tuple[Index, Index]:
        """How many contiguous runs of input a line of the window is, and their length in taps."""
        last, is_dense = self.window.axes[-1], input.strides[-2] == input.shape[-1]
        if not is_dense or self.products > 1 or last.dilation > 1 or last.size > input.shape[-2]:
            return last.size, 1
        if not last.before + last.after:
            return 1, last.size
        places = input.shape[-2] - last.size + 1
        is_whole = functools.reduce(operator.and_, (is_within(at[-1], places) for at in corners))
        return where(is_whole, index(1), last.size), where(is_whole, index(last.size), 1)

    def _is_inside(self, place: Iterable[Index], image: Shape) -> Scalar:
        triples = zip(self.window.axes, place, image, strict=True)
        conditions = (
            is_within(at, extent) for axis, at, extent in triples if axis.before + axis.after
        )
        return functools.reduce(operator.and_, conditions)


def is_within(position: Index, extent: int) -> Scalar:
    return (index(position) >= 0) & (index(position) < extent)
