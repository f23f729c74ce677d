"""Copies between any two strided layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from netkiln.dialect.strides import Strided
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.cpu.output import Output, joined
from netkiln.pipelines.cpu.sharing import cover, share
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index, Register, shuffled
from netkiln.support import Shape, is_fixed
from netkiln.support.sizes import typical

Range: TypeAlias = tuple[Index, Index]

_JOB_ELEMENTS = 4096
_TRANSPOSED_SIDE = 64
_MOST_INTERLEAVED = 4  # channels, for which LLVM knows shuffles that are shorter than a square's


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
        target = output.laid_out(self.shape, self.target_strides).within(job[:-2])
        rows, columns = (
            (0, size) if parts == 1 else share(part, parts, size)
            for part, parts, size in zip(job[-2:], self.jobs[-2:], self.shape[-2:], strict=True)
        )
        copy_matrix(source, target, rows, columns, self.width, is_wide=is_fixed(*self.shape[-2:]))


def copy_matrix(
    source: Buffer,
    target: Buffer,
    rows: Range,
    columns: Range,
    width: int,
    *,
    is_wide: bool = False,
) -> None:
    """By vectors, if the strides allow. With `is_wide`, a range holds a vector or a whole axis."""
    transposes = source.strides == (1, source.strides[1]) and source.strides[1] != 1
    length = width if target.strides[1] == 1 and (transposes or source.strides[1] == 1) else 1

    def tiles(span: Range, size: int, most: int) -> Iterator[tuple[Index, int]]:
        known = (
            [span[1] - span[0]] if all(isinstance(end, int) for end in span) else [size] * is_wide
        )
        if known and isinstance(known[0], int):
            return iter([(span[0], known[0])]) if known[0] <= most else cover(*span, [most])
        return cover(*span, sorted({most, 1}, reverse=True))

    for row, height in tiles(rows, source.shape[0], length if transposes else 1):
        for column, used in tiles(columns, source.shape[1], length):
            lanes = Lanes(0, used, length)
            if transposes and used == length and height == source.strides[1] <= _MOST_INTERLEAVED:
                held = _dealt_out(source[row, column], height, length)
            elif transposes and height == length and used == target.strides[0] <= _MOST_INTERLEAVED:
                columns_held = [
                    source[row, column + at].load(Lanes.full(length)) for at in range(used)
                ]
                target[row, column].store(Lanes.full(used * length), _interleaved(columns_held))
                continue
            elif transposes:
                held = _transposed([source[row, column + at] for at in range(used)], height, length)
            else:
                held = [source[row, column].load(lanes)]
            for at, values in enumerate(held):
                target[row + at, column].store(lanes, values)


def _transposed(columns: Sequence[Pointer], height: int, width: int) -> list[Register]:
    """Loads `height` elements from each place, and gives that many vectors across the places."""
    held = [column.load(Lanes(0, height, width)) for column in columns]
    held += held[-1:] * (width - len(held))
    for side in (2**n for n in range(width.bit_length() - 1)):
        # Each pair of vectors swaps the blocks that lie off the diagonal.
        upper = [lane - side + width if lane & side else lane for lane in range(width)]
        for first in (at for at in range(width) if not at & side):
            pair = held[first], held[first + side]
            for offset in 0, side:
                held[first + offset] = shuffled(*pair, [lane + offset for lane in upper])
    return held[:height]


def _dealt_out(start: Pointer, count: int, width: int) -> list[Register]:
    """Loads `count` vectors, of which the first gets the first element of each `count`."""
    run = start.load(Lanes.full(count * width))
    picks = (range(first, count * width, count) for first in range(count))
    return [shuffled(run, run, pick) for pick in picks]


def _interleaved(parts: Sequence[Register]) -> Register:
    whole, (width,) = joined(parts), parts[0].handle.type.shape
    order = [part * width + lane for lane in range(width) for part in range(len(parts))]
    return shuffled(whole, whole, order)
