"""Direct convolution on channels-last images."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat, starmap

from netkiln.dialect import Window
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.matmul import ProductKernel
from netkiln.pipelines.cpu.memory import Buffer, Pointer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.emit.indexing import is_within, unravel
from netkiln.pipelines.emit.register import Index, Register, index, where
from netkiln.pipelines.emit.summation import summing, terms_of
from netkiln.support import provably


@dataclass(frozen=True)
class ConvKernel(ProductKernel):
    """An indirect GEMM. Its rows are all the batch's output pixels, and K is taps * channels.

        for each product, row block, panel and split:  # the jobs
            for each tile of MR pixels in the split:
                for each line of the window, and each run of its taps whose inputs are contiguous:
                    rows[MR] = each pixel's input under the run, or `padding` if that is outside
                    run the microkernel over the run's share of K, unless all rows are padding
                store epilogue(sums)

    The addresses are computed, so there is no indirection buffer and no padded copy of the image.
    """

    window: Window
    skips_padding: bool  # where a whole tile would read it, if it holds zeros

    heights = 4, 2, 1  # each takes much code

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
        (product, _, panel, _), (*leading, length) = job, self.window.size
        steps, pitch = weights.shape[2] // math.prod(self.window.size), weights.shape[3]
        channel = product * (input.shape[-1] // self.products)
        for tile, rows, prefetcher in self.tiles(job, weights, corrections, output):
            corners = [self._corner(input, row) for row in rows]
            origins = [input[*corner, channel] for corner in corners]
            runs, taps_per_run = self._runs(input, corners)
            longest_run = steps * (taps_per_run if isinstance(taps_per_run, int) else length)
            for line in summing(math.prod(leading), tile.sums, terms=terms_of(length * steps)):
                for run in summing(runs, tile.sums, most=length, terms=terms_of(steps)):
                    offsets = self._offsets([*unravel(line, (1, *leading))[1:], run])
                    distance = sum(map(operator.mul, offsets, input.strides[1:]))
                    inputs, count = [origin + distance for origin in origins], taps_per_run * steps
                    if padding:
                        inside = [self._is_inside(input, corner, offsets) for corner in corners]
                        inputs = list(map(Pointer.where, inputs, inside, repeat(padding.start)))
                        if self.skips_padding:
                            count = where(functools.reduce(operator.or_, inside), index(count), 0)
                    done = (line * length + run) * steps
                    ahead = prefetcher and prefetcher + done
                    start = weights[product, panel, done]
                    tile.accumulate(inputs, start, count, pitch, ahead, most=longest_run)

    def _corner(self, input: Buffer, row: Index) -> list[Index]:
        """A pixel's image, and where in it the window starts."""
        image, *place = unravel(row, (input.shape[0], *self.window.output_shape(input.shape[1:-1])))
        return [image, *map(WindowAxis.input_at, self.window.axes, place, repeat(0))]

    def _offsets(self, tap: Sequence[Index]) -> list[Index]:
        return [cell * axis.dilation for cell, axis in zip(tap, self.window.axes, strict=True)]

    def _runs(self, input: Buffer, corners: Sequence[Sequence[Index]]) -> tuple[Index, Index]:
        """How many contiguous runs of input a line of the window is, and their length in taps."""
        last, is_dense = self.window.axes[-1], input.strides[-2] == input.shape[-1]
        is_wider = provably(last.size > input.shape[-2])
        if not is_dense or self.products > 1 or last.dilation > 1 or is_wider:
            return last.size, 1
        if not last.before + last.after:
            return 1, last.size
        places = input.shape[-2] - last.size + 1
        is_whole = functools.reduce(operator.and_, (is_within(at[-1], places) for at in corners))
        return where(is_whole, index(1), last.size), where(is_whole, index(last.size), 1)

    def _is_inside(
        self, input: Buffer, corner: Sequence[Index], offsets: Sequence[Index]
    ) -> Register:
        axes = zip(self.window.axes, corner[1:], offsets, input.shape[1:-1], strict=True)
        padded = ((at + by, size) for axis, at, by, size in axes if axis.before + axis.after)
        return functools.reduce(operator.and_, starmap(is_within, padded))
