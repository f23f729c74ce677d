"""Sums down the columns of matrices, as global pooling needs them."""

from dataclasses import dataclass

from netkiln.pipelines.cpu.memory import Buffer
from netkiln.pipelines.cpu.microkernel import store_rows
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register
from netkiln.pipelines.emit.summation import summing, terms_of


@dataclass(frozen=True)
class ColumnSumKernel(Kernel):
    """`input` is [matrix, line, row, channel].

    for each matrix and block of channels:  # the jobs
        for each line and row:  sums[channels] += input[matrix, line, row, channels]
        store epilogue(sums)
    """

    matrices: int
    blocks: ChannelBlocks

    name = "column_sum"

    @property
    def jobs(self) -> Grid:
        return self.matrices, self.blocks.count

    def emit(self, matrix: Index, block: Index, *, input: Buffer, output: Output) -> None:
        channel = block * self.blocks.size
        zeros = Register.constant(0, F32).splat(self.blocks.width)
        for covered in self.blocks.cases(block):
            totals, (_, lines, rows, _) = [zeros] * len(covered), input.shape
            for line in summing(lines, totals, terms=terms_of(rows)):
                for row in summing(rows, totals):
                    for at, lanes in enumerate(covered):
                        totals[at] += input[matrix, line, row, channel].load(lanes)
            store_rows(output, matrix, channel, covered, totals)
