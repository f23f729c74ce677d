"""Windows that treat each channel apart: depthwise convolution and pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.microkernel import store_rows
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.pixel_tiles import PixelTile, pixel_tiles
from netkiln.pipelines.cpu.sharing import share
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, I32, Index, Register, combine, fma, index
from netkiln.support import DType, Shape, minimum

_LEAST_JOBS = 32
_CHANNELS_PER_JOB = 64


def pixels_per_tile(window: Window) -> int:
    """Their sums, and the weights that one input meets, take about sixteen registers."""
    return 10 if window.size[-1] <= 5 else 8


@dataclass(frozen=True)
class SlidingKernel(Kernel):
    """A job is one line of the result, or some of its channels if lines are few."""

    window: Window
    result_shape: Shape
    width: int

    @property
    def _vectors(self) -> ChannelBlocks:
        return ChannelBlocks(self.result_shape[-1], 1, self.width)

    @property
    def jobs(self) -> Grid:
        lines, channels = math.prod(self.result_shape[:-2]), self.result_shape[-1]
        return lines, minimum(ceil_div(_LEAST_JOBS, lines), ceil_div(channels, _CHANNELS_PER_JOB))

    def pixel_tiles(
        self, input: Buffer, line: Index, part: Index
    ) -> Iterator[tuple[PixelTile, Index, Lanes]]:
        start, stop = share(part, self.jobs[1], self._vectors.count)
        for pixels in pixel_tiles(self.window, input, line, pixels_per_tile(self.window)):
            for vector in loop(stop, start=start):
                for (lanes,) in self._vectors.cases(vector):
                    yield pixels, vector * self.width, lanes


@dataclass(frozen=True)
class DepthwiseKernel(SlidingKernel):
    """`filter` is [tap..., 1, channel]. Each lane is a channel.

    for each tile of pixels in the job's line, and each vector of channels:
        sums[pixel] = bias
        for each row of the window:
            for each input in it, loaded once:  sums[each pixel that reads it] += input * weight
        store epilogue(sums)
    """

    name = "depthwise"

    def emit(
        self, line: Index, part: Index, *, input: Buffer, filter: Buffer, output: Output
    ) -> None:
        for pixels, channel, lanes in self.pixel_tiles(input, line, part):
            filter_pixels(pixels, filter, channel, lanes, output)


def filter_pixels(
    pixels: PixelTile, filter: Buffer, channel: Index, lanes: Lanes, output: Output
) -> None:
    output, bias = output.without_bias()
    initial = (bias + channel).load(lanes) if bias else Register.constant(0, F32).splat(lanes.width)
    sums = [initial] * len(pixels.cells)
    for tap in pixels.taps(sums, terms=1):
        weights: dict[int, Register] = {}  # loaded late, since a long filter fits no registers
        for x, readers in pixels.inputs(tap, channel, lanes):
            for column, cell in readers:
                if cell not in weights:
                    weights[cell] = filter[*tap, cell, 0, channel].load(lanes)
                sums[column] = fma(x, weights[cell], sums[column])
    store_rows(output, pixels.first_row, channel, [lanes], sums)


@dataclass(frozen=True)
class PoolKernel(SlidingKernel):
    """Each lane is a channel.

    for each tile of pixels in the job's line, and each vector of channels:
        for each input under the windows, loaded once:  combine it into the pixels that read it
        store epilogue(the totals, over their numbers of cells for a mean)
    """

    reduction: Reduction
    mean: bool
    dtype: DType

    @property
    def name(self) -> str:
        return f"{'mean' if self.mean else self.reduction}_pool"

    def emit(self, line: Index, part: Index, *, input: Buffer, output: Output) -> None:
        neutral = identity(self.reduction, self.dtype)
        for pixels, channel, lanes in self.pixel_tiles(input, line, part):
            totals = [Register.constant(neutral, self.dtype).splat(self.width)] * len(pixels.cells)
            for tap in pixels.taps(totals, terms=int(self.reduction == "sum")):
                for x, readers in pixels.inputs(tap, channel, lanes, neutral):
                    for column, _ in readers:
                        totals[column] = combine(self.reduction, totals[column], x)
            if self.mean:
                totals = self._means(pixels, totals)
            store_rows(output, pixels.first_row, channel, [lanes], totals)

    def _means(self, pixels: PixelTile, sums: list[Register]) -> list[Register]:
        rows = index(1)
        for start, stop in pixels.leading_taps + (
            [pixels.last_taps] if pixels.is_at_border else []
        ):
            rows *= stop - start
        widths = [1] if pixels.is_at_border else map(len, pixels.cells)
        counts = ((rows * n).convert(I32).convert(F32) for n in widths)
        return [total / count.splat(self.width) for total, count in zip(sums, counts, strict=True)]
