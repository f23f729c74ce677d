"""Windows that treat each channel apart: depthwise convolution and pooling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import share
from netkiln.pipelines.cpu.strips import Strip, strips
from netkiln.pipelines.cpu.tile import store_rows
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, I32, Index, Register, combine, fma, index
from netkiln.support import DType, Shape

STRIP_LENGTH = 10
_LEAST_JOBS = 32
_CHANNELS_PER_JOB = 64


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
        return lines, min(ceil_div(_LEAST_JOBS, lines), ceil_div(channels, _CHANNELS_PER_JOB))

    def strips(
        self, input: Buffer, line: Index, part: Index
    ) -> Iterator[tuple[Strip, Index, Lanes]]:
        start, stop = share(part, self.jobs[1], self._vectors.count)
        for strip in strips(self.window, input, line, STRIP_LENGTH):
            for vector in loop(stop, start=start):
                for (lanes,) in self._vectors.cases(vector):
                    yield strip, vector * self.width, lanes


@dataclass(frozen=True)
class DepthwiseKernel(SlidingKernel):
    """`filter` is [tap..., 1, channel]."""

    name = "depthwise"

    def emit(
        self, line: Index, part: Index, *, input: Buffer, filter: Buffer, output: Output
    ) -> None:
        for strip, channel, lanes in self.strips(input, line, part):
            filter_strip(strip, filter, channel, lanes, output)


def filter_strip(
    strip: Strip, filter: Buffer, channel: Index, lanes: Lanes, output: Output
) -> None:
    output, bias = output.without_bias()
    initial = (bias + channel).load(lanes) if bias else Register.constant(0, F32).splat(lanes.width)
    sums = [initial] * len(strip.cells)
    for tap in strip.taps(sums, terms=1):
        cells = range(strip.window.size[-1])
        weights = [filter[*tap, cell, 0, channel].load(lanes) for cell in cells]
        for x, readers in strip.inputs(tap, channel, lanes):
            for column, cell in readers:
                sums[column] = fma(x, weights[cell], sums[column])
    store_rows(output, strip.first_row, channel, [lanes], sums)


@dataclass(frozen=True)
class PoolKernel(SlidingKernel):
    reduction: Reduction
    mean: bool
    dtype: DType

    @property
    def name(self) -> str:
        return f"{'mean' if self.mean else self.reduction}_pool"

    def emit(self, line: Index, part: Index, *, input: Buffer, output: Output) -> None:
        neutral = Register.constant(identity(self.reduction, self.dtype), self.dtype)
        for strip, channel, lanes in self.strips(input, line, part):
            totals = [neutral.splat(self.width)] * len(strip.cells)
            for tap in strip.taps(totals, terms=int(self.reduction == "sum")):
                for x, readers in strip.inputs(tap, channel, lanes):
                    for column, _ in readers:
                        totals[column] = combine(self.reduction, totals[column], x)
            if self.mean:
                totals = self._means(strip, totals)
            store_rows(output, strip.first_row, channel, [lanes], totals)

    def _means(self, strip: Strip, sums: list[Register]) -> list[Register]:
        rows = index(1)
        for start, stop in strip.leading_taps:
            rows *= stop - start
        counts = ((rows * len(cells)).convert(I32).convert(F32) for cells in strip.cells)
        return [total / count.splat(self.width) for total, count in zip(sums, counts, strict=True)]
