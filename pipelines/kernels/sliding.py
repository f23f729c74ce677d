"""Windows that treat each channel apart: depthwise convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netkiln._specs import Shape
from netkiln.dialect import Window
from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.kernel import (
    ChannelBlocks,
    Epilogue,
    Grid,
    Kernel,
    ceil_div,
    fma,
    share,
)
from netkiln.pipelines.kernels.memory import Buffer, Lanes, Pointer, unravel
from netkiln.pipelines.scalar import F32, I32, Index, Scalar, combine, index

_TILE_COLUMNS = 7
_LEAST_WORKGROUPS = 8


@dataclass(frozen=True)
class Strip:
    """One vector of channels for a few neighbouring outputs along the last spatial axis.

    Padding is never read. The leading axes narrow their loops, and the last one is unrolled.
    """

    window: Window
    input: Buffer
    line: Sequence[Index]  # the batch, and the position along the leading axes
    column: Index
    cells: list[list[int]]  # for each output, its cells along the last axis that are not padding
    channel: Index
    lanes: Lanes

    def outputs(self, result: Buffer) -> list[Pointer]:
        columns = range(len(self.cells))
        return [result[*self.line, self.column + column, self.channel] for column in columns]

    @property
    def leading_taps(self) -> list[tuple[Index, Index]]:
        """For each leading axis, the range of the window's cells that are not padding."""
        ranges: list[tuple[Index, Index]] = []
        for axis, at, extent in zip(
            self.window.axes[:-1], self.line[1:], self.input.shape[1:-2], strict=True
        ):
            first = index(axis.input_at(at, 0))
            start, stop = (
                ((edge - first).maximum(0) + axis.dilation - 1) // axis.dilation
                for edge in (0, extent)
            )
            padded = axis.before or axis.after
            ranges.append(
                (start.minimum(axis.size), stop.minimum(axis.size)) if padded else (0, axis.size)
            )
        return ranges

    def rows(self, carrying: list[Scalar]) -> Iterator[list[Index]]:
        """Loops over the window's leading axes."""

        def nest(ranges: list[tuple[Index, Index]], tap: list[Index]) -> Iterator[list[Index]]:
            if not ranges:
                yield tap
                return
            for cell in loop(ranges[0][1], start=ranges[0][0], carrying=carrying):
                yield from nest(ranges[1:], [*tap, cell])

        return nest(self.leading_taps, [])

    def inputs(self, tap: Sequence[Index]) -> Iterator[tuple[int, int, Scalar]]:
        """Each (output, cell, input) in one row of the window. An input is loaded once."""
        *leading, last = self.window.axes
        batch, *position = self.line
        subscripts = map(WindowAxis.input_at, leading, position, tap)
        row = self.input[batch, *subscripts, self.column * last.stride, self.channel]
        uses = sorted(
            (last.input_at(output, cell), output, cell)
            for output, cells in enumerate(self.cells)
            for cell in cells
        )
        for offset, readers in itertools.groupby(uses, key=lambda use: use[0]):
            x = (row + offset * self.input.shape[-1]).load(self.lanes)
            yield from ((output, cell, x) for _, output, cell in readers)


@dataclass(frozen=True)
class SlidingKernel(Kernel):
    """A workgroup computes one line of the result, or some of its channels if lines are few."""

    window: Window
    result_shape: Shape
    width: int

    @property
    def _vectors(self) -> ChannelBlocks:
        return ChannelBlocks(self.result_shape[-1], 1, self.width)

    @property
    def grid(self) -> Grid:
        lines = math.prod(self.result_shape[:-2])
        return min(ceil_div(_LEAST_WORKGROUPS, lines), self._vectors.count), lines

    def strips(self, input: Buffer, part: Index, line: Index) -> Iterator[Strip]:
        position = unravel(line, self.result_shape[:-2])
        start, stop = share(part, self.grid[0], self._vectors.count)
        for column, cells in self._columns(input.shape[-2]):
            for vector in loop(stop, start=start):
                for (lanes,) in self._vectors.cases(vector):
                    channel = vector * self.width
                    yield Strip(self.window, input, position, column, cells, channel, lanes)

    def _columns(self, extent: int) -> Iterator[tuple[Index, list[list[int]]]]:
        """Strips that meet the border get code of their own, and the rest share a loop."""
        axis = self.window.axes[-1]
        cells = [
            [cell for cell in range(axis.size) if 0 <= axis.input_at(column, cell) < extent]
            for column in range(self.result_shape[-2])
        ]
        strips = [cells[at : at + _TILE_COLUMNS] for at in range(0, len(cells), _TILE_COLUMNS)]
        start = 0
        for pattern, alike in itertools.groupby(strips):
            stop = start + len(list(alike))
            for strip in loop(stop, start=start):
                yield strip * _TILE_COLUMNS, pattern
            start = stop


@dataclass(frozen=True)
class DepthwiseKernel(SlidingKernel):
    """`filter` is [tap..., 1, channel]."""

    clamp: tuple[float, ...]

    @property
    def name(self) -> str:
        return "depthwise"

    def emit(
        self,
        part: Index,
        line: Index,
        *,
        input: Buffer,
        filter: Buffer,
        result: Buffer,
        bias: Buffer | None = None,
        residual: Buffer | None = None,
    ) -> None:
        epilogue = Epilogue(result, bias, residual, self.clamp)
        for strip in self.strips(input, part, line):
            channel, lanes = strip.channel, strip.lanes
            sums = [epilogue.initial_sums(channel, lanes)] * len(strip.cells)
            for tap in strip.rows(carrying=sums):
                cells = range(self.window.size[-1])
                weights = [filter[*tap, cell, 0, channel].load(lanes) for cell in cells]
                for output, cell, x in strip.inputs(tap):
                    sums[output] = fma(x, weights[cell], sums[output])
            for destination, total in zip(strip.outputs(result), sums, strict=True):
                epilogue.store(destination, lanes, total)


@dataclass(frozen=True)
class PoolKernel(SlidingKernel):
    reduction: Reduction
    mean: bool

    @property
    def name(self) -> str:
        return f"{'mean' if self.mean else self.reduction}_pool"

    def emit(self, part: Index, line: Index, *, input: Buffer, result: Buffer) -> None:
        neutral = Scalar.constant(identity(self.reduction, F32), F32).splat(self.width)
        for strip in self.strips(input, part, line):
            totals = [neutral] * len(strip.cells)
            for tap in strip.rows(carrying=totals):
                for output, _cell, x in strip.inputs(tap):
                    totals[output] = combine(self.reduction, totals[output], x)
            if self.mean:
                totals = self._means(strip, totals)
            for destination, total in zip(strip.outputs(result), totals, strict=True):
                destination.store(strip.lanes, total)

    def _means(self, strip: Strip, sums: list[Scalar]) -> list[Scalar]:
        rows = index(1)
        for start, stop in strip.leading_taps:
            rows *= stop - start
        counts = ((rows * len(cells)).convert(I32).convert(F32) for cells in strip.cells)
        return [total / count.splat(self.width) for total, count in zip(sums, counts, strict=True)]
