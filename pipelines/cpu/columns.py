"""Kernels that work down the columns of matrices, with a column in each lane."""

import math
from dataclasses import dataclass

from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.cpu.functions import exp
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.microkernel import store_rows
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.rows import larger
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, combine
from netkiln.pipelines.emit.summation import summing, terms_of


@dataclass(frozen=True)
class ColumnKernel(Kernel):
    """`input` is [outer, line, row, inner, channel]. A column runs through all lines and rows."""

    outers: int
    inners: int
    blocks: ChannelBlocks

    @property
    def jobs(self) -> Grid:
        return self.outers, self.inners, self.blocks.count

    def filled(self, number: float, count: int) -> list[Register]:
        return [Register.constant(number, F32).splat(self.blocks.width)] * count


@dataclass(frozen=True)
class ColumnReductionKernel(ColumnKernel):
    """Global pooling is one.

    for each outer, inner and block of channels:  # the jobs
        for each line and row:  combine input[outer, line, row, inner, channels] into the totals
        store epilogue(totals)
    """

    kind: Reduction

    @property
    def name(self) -> str:
        return f"column_{self.kind}"

    def emit(
        self, outer: Index, inner: Index, block: Index, *, input: Buffer, output: Output
    ) -> None:
        channel = block * self.blocks.size
        _, lines, rows, *_ = input.shape
        is_sum = self.kind == "sum"
        for covered in self.blocks.cases(block):
            totals = self.filled(identity(self.kind, F32), len(covered))
            for line in (
                summing(lines, totals, terms=terms_of(rows))
                if is_sum
                else loop(lines, carrying=totals)
            ):
                for row in summing(rows, totals) if is_sum else loop(rows, carrying=totals):
                    for at, lanes in enumerate(covered):
                        x = input[outer, line, row, inner, channel].load(lanes)
                        totals[at] = combine(self.kind, totals[at], x)
            store_rows(output, outer * self.inners + inner, channel, covered, totals)


@dataclass(frozen=True)
class ColumnSoftmaxKernel(ColumnKernel):
    """The three-pass softmax, for one line.

    peaks = max(x);  totals = sum(exp(x - peaks));  store epilogue(exp(x - peaks) / totals)
    """

    name = "column_softmax"

    def emit(
        self, outer: Index, inner: Index, block: Index, *, input: Buffer, output: Output
    ) -> None:
        channel, rows = block * self.blocks.size, input.shape[2]
        for covered in self.blocks.cases(block):

            def read(row: Index, covered: list[Lanes] = covered) -> list[Register]:
                return [input[outer, 0, row, inner, channel].load(lanes) for lanes in covered]

            peaks, totals = self.filled(-math.inf, len(covered)), self.filled(0, len(covered))
            for row in loop(rows, carrying=peaks):
                peaks[:] = map(larger, peaks, read(row))
            for row in summing(rows, totals):
                totals[:] = (
                    s + exp(x - peak) for s, x, peak in zip(totals, read(row), peaks, strict=True)
                )
            scales = [1 / total for total in totals]
            for row in loop(rows):
                shares = [
                    exp(x - peak) * s for s, x, peak in zip(scales, read(row), peaks, strict=True)
                ]
                store_rows(
                    output, (outer * rows + row) * self.inners + inner, channel, covered, shares
                )
