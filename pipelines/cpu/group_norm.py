"""Instance and group norm of channels-last images, in two passes over the image.

The first finds the moments of each strip of pixels while that is in the cache. They are merged in
float64, as Chan, Golub and LeVeque do, and the second pass applies the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netkiln.dialect.bindings import math
from netkiln.pipelines.cpu.memory import Buffer, Lanes, vectors
from netkiln.pipelines.cpu.microkernel import store_rows
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, F64, I64, Index, Register, fma, index

_STRIP = 64  # pixels
_VECTORS = 4


@dataclass(frozen=True)
class Strips(Kernel):
    images: int
    pixels: int
    channels: int
    width: int

    @property
    def strips(self) -> int:
        return ceil_div(self.pixels, _STRIP)

    @property
    def jobs(self) -> Grid:
        return self.images, self.strips

    def length(self, strip: Index) -> Register:
        return index(self.pixels - strip * _STRIP).minimum(_STRIP)


@dataclass(frozen=True)
class MomentsKernel(Strips):
    """For each strip, three rows: estimate = mean(x), sum(x - estimate), sum((x - estimate)²)."""

    name = "norm_moments"

    def emit(self, image: Index, strip: Index, *, input: Buffer, output: Output) -> None:
        blocks, length = ChannelBlocks(self.channels, _VECTORS, self.width), self.length(strip)
        zero, count = Register.constant(0, F32).splat(self.width), length.convert(I64).convert(F32)
        for block in loop(blocks.count):
            for covered in blocks.cases(block):
                channel, totals = block * blocks.size, [zero] * len(covered)
                for pixel in loop(length, carrying=totals):
                    row = input[image, strip * _STRIP + pixel, channel]
                    totals[:] = (
                        s + row.load(lanes) for s, lanes in zip(totals, covered, strict=True)
                    )
                estimates = [s / count.splat(self.width) for s in totals]
                moments = [zero] * (2 * len(covered))
                for pixel in loop(length, carrying=moments):
                    row = input[image, strip * _STRIP + pixel, channel]
                    for at, (lanes, estimate) in enumerate(zip(covered, estimates, strict=True)):
                        offset = row.load(lanes) - estimate
                        moments[2 * at] += offset
                        moments[2 * at + 1] = fma(offset, offset, moments[2 * at + 1])
                rows = [*estimates, *moments[::2], *moments[1::2]]
                store_rows(output, 3 * (image * self.strips + strip), channel, covered, rows)


@dataclass(frozen=True)
class StatisticsKernel(Strips):
    """For each image, three rows: the mean, what rounding takes from it, and 1 / deviation."""

    groups: int
    epsilon: float

    name = "norm_statistics"

    @property
    def jobs(self) -> Grid:
        return self.images, self.groups

    def emit(self, image: Index, group: Index, *, moments: Buffer, output: Output) -> None:
        members, zero = self.channels // self.groups, Register.constant(0, F64)
        count = index(self.pixels * members).convert(I64).convert(F64)

        def parts(total: list[Register]) -> Iterator[list[Register]]:
            for strip in loop(self.strips, carrying=total):
                length = self.length(strip).convert(I64).convert(F64)
                for member in loop(members, carrying=total):
                    cells = (moments[image, strip, n, group * members + member] for n in range(3))
                    yield [length, *(cell.element().convert(F64) for cell in cells)]

        total, squares = [zero], [zero]
        for length, estimate, offsets, _ in parts(total):
            total[0] += length * estimate + offsets
        mean = total[0] / count
        for length, estimate, offsets, square in parts(squares):
            apart = estimate - mean
            squares[0] += square + apart * (2 * offsets + length * apart)
        variance = (squares[0] / count).clamp(0, np.inf)
        rounded, scale = mean.convert(F32), 1 / (variance + self.epsilon).apply(math.sqrt)
        for member in loop(members):
            for row, value in enumerate([mean, mean - rounded.convert(F64), scale]):
                number = value.convert(F32).splat(1)
                output[3 * image + row].store(group * members + member, Lanes.full(1), number)


@dataclass(frozen=True)
class NormalizingKernel(Strips):
    """For each pixel of a strip:  store epilogue((x - mean - its rest) / deviation)"""

    name = "group_norm"

    def emit(
        self, image: Index, strip: Index, *, input: Buffer, statistics: Buffer, output: Output
    ) -> None:
        for pixel in loop(self.length(strip) + strip * _STRIP, start=strip * _STRIP):
            destination = output[image * self.pixels + pixel]
            for channel, lanes in vectors(self.channels, self.width):
                mean, rest, scale = (statistics[image, n, channel].load(lanes) for n in range(3))
                x = input[image, pixel, channel].load(lanes)
                destination.store(channel, lanes, (x - mean - rest) * scale)
