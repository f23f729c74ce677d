"""Copies between any two strided layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from netkiln.dialect.bindings import vector
from netkiln.dialect.strides import Strided
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import cover, share
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index, Register
from netkiln.support import Shape, is_fixed
from netkiln.support.sizes import typical

_JOB_ELEMENTS = 4096
_TRANSPOSED_SIDE = 64


@dataclass(frozen=True)
class CopyKernel(Kernel):
    """The target's elements are neighbours along the last axis of `shape`.

    for each matrix, and each block of it that fits in L1:  # the jobs
        if the source's elements are neighbours along the same axis:  copy each row by vectors
        else for each square of vectors:  load its columns, transpose them, and store its rows
    """

    shape: Shape
    source_strides: Shape
    target_strides: Shape
    width: int

    @classmethod
    def between(cls, source: Strided, target: Strided, width: int) -> Self:
        """With as few axes as both layouts allow."""
        axes: list[tuple[int, int, int]] = []
        for size, read, written in zip(source.shape, source.strides, target.strides, strict=True):
            if size != 1:
                continues = axes and axes[-1][1:] == (size * read, size * written)
                axes.append((size * axes.pop()[0] if continues else size, read, written))
        axes.sort(key=lambda axis: (bool(axis[2] == 1), bool(axis[1] == 1)))
        are_read_in_runs = any(read == 1 for _, read, _ in axes)
        if not are_read_in_runs or axes[-1][2] != 1:
            axes.append((1, 1, 1))
        shape, reads, writes = zip(*[(1, 0, 0)] * (len(axes) < 2), *axes, strict=True)
        return cls(shape, reads, writes, width)

    @property
    def _transposes(self) -> bool:
        return bool(self.source_strides[-1] != 1)

    @property
    def name(self) -> str:
        return "transpose" if self._transposes else "copy"

    @property
    def jobs(self) -> Grid:
        *matrices, rows, columns = self.shape
        height = min(typical(rows), _TRANSPOSED_SIDE) if self._transposes else 1
        length = min(typical(columns), _JOB_ELEMENTS // height)
        parts = ceil_div(rows, _JOB_ELEMENTS // length), ceil_div(columns, _JOB_ELEMENTS // height)
        return *matrices, *parts

    def emit(self, *job: Index, input: Buffer, output: Output) -> None:
        source = Buffer(input.start, self.shape, self.source_strides).within(job[:-2])
        target = Buffer(output.destination_of(0), self.shape, self.target_strides).within(job[:-2])
        for row, height in self._tiles(job, -2, self.width if self._transposes else 1):
            for column, length in self._tiles(job, -1, self.width):
                lanes = Lanes(0, length, self.width)
                if self._transposes:
                    columns = [source[row, column + at] for at in range(length)]
                    rows = transposed(columns, height, self.width)
                else:
                    rows = [source[row, column].load(lanes)]
                for at, values in enumerate(rows):
                    target[row + at, column].store(lanes, values)

    def _tiles(self, job: Sequence[Index], axis: int, most: int) -> Iterator[tuple[Index, int]]:
        size = self.shape[axis]
        lengths = [min(most, size)] if is_fixed(size) else sorted({most, 1}, reverse=True)
        if is_fixed(size) and size <= most:
            return iter([(0, size)])
        return cover(*share(job[axis], self.jobs[axis], size), lengths)


def transposed(columns: Sequence[Pointer], height: int, width: int) -> list[Register]:
    """Loads `height` elements from each place, and gives that many vectors across the places."""
    held = [column.load(Lanes(0, height, width)) for column in columns]
    held += held[-1:] * (width - len(held))
    for side in (2**n for n in range(width.bit_length() - 1)):
        # Each pair of vectors swaps the blocks that lie off the diagonal.
        upper = [lane - side + width if lane & side else lane for lane in range(width)]
        for first in (at for at in range(width) if not at & side):
            pair = held[first].handle, held[first + side].handle
            for offset in 0, side:
                shuffled = vector.shuffle(*pair, [lane + offset for lane in upper])
                held[first + offset] = Register(shuffled, held[first].dtype)
    return held[:height]
