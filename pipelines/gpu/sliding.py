"""Kernels in which a thread makes a few channels of a pixel: maps, pools and depthwise filters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from netkiln.dialect import Window
from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.kernel import Grid
from netkiln.pipelines.emit.register import F32, I32, Index, Register, combine, fma, index
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.gpu.memory import Buffer, all_of, below, clamped, guarded, lanes_for
from netkiln.pipelines.gpu.output import Output, Run
from netkiln.pipelines.gpu.workgroup import GpuKernel, thread_id
from netkiln.support import Shape


def inside_image(window: Window, place: Sequence[Index], image: Shape) -> Register | None:
    """For a cell of the window. Only an edge with padding can be crossed."""
    conditions = []
    for axis, position, extent in zip(window.axes, map(index, place), image, strict=True):
        conditions += [position >= 0] if axis.before else []
        conditions += [position < extent] if axis.after else []
    return all_of(*conditions)


@dataclass(frozen=True)
class PixelKernel(GpuKernel):
    """A thread computes up to four neighbouring channels of one pixel."""

    shape: Shape  # of the result

    @property
    def lanes(self) -> int:
        return lanes_for(self.shape[-1])

    @property
    def _runs(self) -> int:
        return math.prod(self.shape) // self.lanes

    @property
    def jobs(self) -> Grid:
        return (ceil_div(self._runs, self.threads),)

    def place(self, job: Index) -> Run:
        """Where the thread's results will go."""
        number = job * self.threads + thread_id(), self._runs, self.threads
        row, run = unravel(clamped(*number), (self._runs, self.shape[-1] // self.lanes))
        return Run(row, run * self.lanes, [None] * self.lanes, below(*number))


@dataclass(frozen=True)
class MapKernel(PixelKernel):
    """Nothing but an epilogue."""

    name = "map"

    def emit(self, job: Index, *, output: Output) -> None:
        output.store(self.place(job))


@dataclass(frozen=True)
class SlidingKernel(PixelKernel):
    window: Window

    def taps(
        self, input: Buffer, place: Run, padding: float, totals: list[Register], terms: int
    ) -> Iterator[tuple[Index, list[Register], Register | None]]:
        """Loops over the window, giving each tap, its inputs, and whether it is in the image.

        A tap adds `terms` terms to each total. That is 0 if the totals are no sums.
        """
        batch, *pixel = unravel(place.row, self.shape[:-1])
        outside = [Register.constant(padding, input.dtype)] * self.lanes
        for tap in summing(math.prod(self.window.size), totals, terms=terms):
            along = zip(self.window.axes, pixel, unravel(tap, self.window.size), strict=True)
            cell = [axis.input_at(position, offset) for axis, position, offset in along]
            inside = inside_image(self.window, cell, input.shape[1:-1])
            at = input[batch, *cell, place.channel]
            yield tap, guarded([inside], partial(input.load, at, self.lanes), outside), inside


@dataclass(frozen=True)
class DepthwiseKernel(SlidingKernel):
    """`filter` is [tap, channel]. If it holds integers, their zero points are taken off already.

    for each tap:  sums[channels] += input[under the tap, channels] * filter[tap, channels]
    store epilogue(sums)
    """

    zero_point: int = 0  # of the input

    name = "depthwise"

    def emit(self, job: Index, *, input: Buffer, filter: Buffer, output: Output) -> None:
        place = self.place(job)
        sums = [Register.constant(0, F32 if input.dtype == F32 else I32)] * self.lanes
        for tap, inputs, _ in self.taps(input, place, self.zero_point, sums, terms=1):
            sums[:] = map(
                self._add, sums, inputs, filter.load(filter[tap, place.channel], self.lanes)
            )
        output.store(place._replace(computed=sums))

    def _add(self, total: Register, x: Register, weight: Register) -> Register:
        if total.dtype == F32:
            return fma(x, weight, total)
        return total + (x.convert(I32) - self.zero_point) * weight.convert(I32)


@dataclass(frozen=True)
class PoolKernel(SlidingKernel):
    """For each tap in the image, combine its inputs into the totals. Then store their epilogue."""

    reduction: Reduction
    mean: bool

    @property
    def name(self) -> str:
        return f"{'mean' if self.mean else self.reduction}_pool"

    def emit(self, job: Index, *, input: Buffer, output: Output) -> None:
        place, neutral = self.place(job), identity(self.reduction, input.dtype)
        totals = [Register.constant(neutral, input.dtype)] * self.lanes
        totals += [Register.constant(0, F32)] * self.mean  # counts the cells
        terms = int(self.reduction == "sum")
        for _, inputs, inside in self.taps(input, place, neutral, totals, terms):
            if self.mean:
                inputs.append(Register.constant(1, F32) if inside is None else inside.convert(F32))
            totals[:] = (
                combine(self.reduction, *pair) for pair in zip(totals, inputs, strict=True)
            )
        results = [total / totals[-1] for total in totals[:-1]] if self.mean else totals
        output.store(place._replace(computed=results))
