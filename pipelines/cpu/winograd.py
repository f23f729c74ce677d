"""The transforms around the matrix products of a Winograd convolution.

Between them, a tensor is [plane, tile, channel], with a plane for each product of a tile, and a
`MatmulKernel` computes M = V U for each plane. Float inputs have one more plane, of flags. A tile
that holds an outlier, as outliers.py defines one, is flagged there and convolved directly.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from netkiln.pipelines.cpu.cook_toom import Transform
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer, vectors
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.outliers import PatchPeaks
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, is_within, ravel, unravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, I16, Index, Register, fma, index, where
from netkiln.pipelines.emit.summation import summing, terms_of
from netkiln.support import Array, Kind, Shape, possibly

_CHANNELS_AT_ONCE = 128  # so that a half-transformed tile stays in L1
INTEGER_GAIN_BITS = 2  # integer weights are scaled up, so that they stay whole


@dataclass(frozen=True)
class Winograd:
    y_axis: Transform
    x_axis: Transform
    images: Shape  # the batch, height and width of the result
    before: tuple[int, int]  # the padding

    @property
    def grid(self) -> Shape:
        batch, height, width = self.images
        return batch, ceil_div(height, self.y_axis.tile), ceil_div(width, self.x_axis.tile)

    @property
    def tiles(self) -> int:
        batch, rows, columns = self.grid
        return batch * rows * columns

    @property
    def planes(self) -> int:
        return self.y_axis.products * self.x_axis.products

    def filter_factors(self, *, in_integers: bool) -> Array:
        factors = np.kron(self.y_axis.matrices.weights, self.x_axis.matrices.weights)
        return np.rint(factors * 2**INTEGER_GAIN_BITS).astype(I16) if in_integers else factors

    def cell(
        self, input: Buffer, padding: Buffer, tile: Index, y: Index, x: Index, channel: Index
    ) -> Pointer:
        """Of a tile's patch."""
        image, row, column = unravel(tile, self.grid)
        y += row * (self.y_axis.tile * self.y_axis.stride) - self.before[0]
        x += column * (self.x_axis.tile * self.x_axis.stride) - self.before[1]
        is_inside = is_within(y, input.shape[1]) & is_within(x, input.shape[2])
        return input[image, y, x, channel].where(is_inside, padding.start)

    def overlap(self, tile: Index) -> tuple[Register, Register]:
        """How many of a tile's rows and columns lie within the result."""
        _, row, column = unravel(tile, self.grid)
        return (
            index(self.images[1] - row * self.y_axis.tile).minimum(self.y_axis.tile),
            index(self.images[2] - column * self.x_axis.tile).minimum(self.x_axis.tile),
        )


def _even_blocks(channels: int, width: int) -> ChannelBlocks:
    """A last block of a few channels would often seem to hold an outlier."""
    count = ceil_div(channels, _CHANNELS_AT_ONCE)
    return ChannelBlocks(channels, ceil_div(channels, count * width), width)


@dataclass(frozen=True)
class TransformKernel(Kernel):
    """A job is a tile and a block of channels, one to a lane. B, G and A are in cook_toom.py."""

    winograd: Winograd
    channels: int
    width: int

    @property
    def blocks(self) -> ChannelBlocks:
        return _even_blocks(self.channels, self.width)

    @property
    def jobs(self) -> Grid:
        return self.winograd.tiles, self.blocks.count


@dataclass(frozen=True)
class InputKernel(TransformKernel):
    """V = Bᵀ d B, for a tile's patch d of the image.

    for each column of the patch:  partial[:, column] = Bᵀ d[:, column]
    for each row of partial:  store partial[row] B, one value in each plane
    for floats, store whether the patch holds an outlier
    """

    name = "winograd_input"

    def emit(
        self, tile: Index, block: Index, *, input: Buffer, padding: Buffer, output: Output
    ) -> None:
        y_axis, x_axis = self.winograd.y_axis, self.winograd.x_axis
        first, dtype = block * self.blocks.size, input.start.dtype
        partial = Buffer.scratch((y_axis.products, x_axis.patch, self.blocks.size), dtype)
        peaks = PatchPeaks(y_axis, x_axis, self.width, input.shape[2]) if dtype == F32 else None
        for covered in self.blocks.cases(block):
            channels = sum(lanes.used for lanes in covered)
            for x in loop(x_axis.patch):
                cells = [
                    self.winograd.cell(input, padding, tile, y, x, first)
                    for y in range(y_axis.patch)
                ]
                column = peaks.empty_column() if peaks else []
                for at, lanes in vectors(channels, self.width, carrying=column):
                    patch = [(cell + at).load(lanes) for cell in cells]
                    column[:] = peaks.including(column, patch) if peaks else []
                    for y, value in enumerate(_times(y_axis.matrices.inputs, patch)):
                        partial[y, x, at].store(lanes.whole(), value)
                if peaks:
                    peaks.keep_column(x, column)
            for line in loop(y_axis.products):
                planes = (line * x_axis.products + x for x in range(x_axis.products))
                rows = [output[plane * self.winograd.tiles + tile] for plane in planes]
                for at, lanes in vectors(channels, self.width):
                    patch = [partial[line, x, at].load(lanes.whole()) for x in range(x_axis.patch)]
                    values = _times(x_axis.matrices.inputs, patch)
                    for destination, value in zip(rows, values, strict=True):
                        destination.store(first + at, lanes, value)
        if peaks:
            flag = output[self.winograd.planes * self.winograd.tiles + tile].destination + first
            flag.set_element(peaks.has_outlier(*self.winograd.overlap(tile)).convert(F32))


@dataclass(frozen=True)
class OutputKernel(TransformKernel):
    """Y = Aᵀ M A, for a tile's products M.

    if the tile's patch held an outlier:  convolve its pixels directly, with the microkernel
    else for each column of M:  partial[:, column] = Aᵀ M[:, column]
    for each row of partial within the image:  store epilogue(partial[row] A, or the direct pixels)
    """

    name = "winograd_output"

    def emit(
        self,
        tile: Index,
        block: Index,
        *,
        planes: Buffer,
        output: Output,
        outliers: Buffer | None = None,
        **original: Buffer,
    ) -> None:
        """With `outliers`, it also takes the convolution's `original` operands."""
        y_axis, x_axis = self.winograd.y_axis, self.winograd.x_axis
        image, row, column = unravel(tile, self.winograd.grid)
        top, left, first = row * y_axis.tile, column * x_axis.tile, block * self.blocks.size
        shape = y_axis.tile, x_axis.products, self.blocks.size
        partial = Buffer.scratch(shape, planes.start.dtype)
        has_outlier = self._has_outlier(outliers, tile) if outliers else None
        columns: Index = x_axis.products
        if has_outlier is not None:
            columns = where(has_outlier, 0, index(columns))
            with when(has_outlier):
                self._convolve_directly(tile, first, partial, **original)
        for covered in self.blocks.cases(block):
            channels = sum(lanes.used for lanes in covered)
            for x in loop(columns):
                cells = [
                    planes[y * x_axis.products + x, tile, first] for y in range(y_axis.products)
                ]
                for at, lanes in vectors(channels, self.width):
                    products = [(cell + at).load(lanes) for cell in cells]
                    for y, value in enumerate(_times(y_axis.matrices.outputs, products)):
                        partial[y, x, at].store(lanes.whole(), value)
            for line in loop(self.winograd.overlap(tile)[0]):
                pixel = ravel([image, top + line, left], self.winograd.images)
                for at, lanes in vectors(channels, self.width):
                    values = self._finished(partial.within([line]), at, has_outlier)
                    self._store(output, pixel, left, first + at, lanes, values)

    def _has_outlier(self, outliers: Buffer, tile: Index) -> Register:
        blocks = _even_blocks(outliers.shape[-1], self.width)
        count = [Register.constant(0, F32)]
        for block in loop(blocks.count, carrying=count):
            count[0] += outliers[tile, block * blocks.size].element()
        return count[0] > 0

    def _convolve_directly(
        self,
        tile: Index,
        first: Index,
        results: Buffer,
        *,
        input: Buffer,
        padding: Buffer,
        weights: Buffer,
    ) -> None:
        """For one block of channels. `weights` are [tap, block, input channel, channel]."""
        y_axis, x_axis, lanes = self.winograd.y_axis, self.winograd.x_axis, Lanes.full(self.width)
        taps, _, steps, pitch = weights.shape
        channels = index(self.channels - first).minimum(self.blocks.size)
        for vector in loop((channels + self.width - 1) // self.width):
            block, lane = unravel(first + vector * self.width, (weights.shape[1], pitch))
            for line in loop(self.winograd.overlap(tile)[0]):
                pixels = Microkernel(Dot(), x_axis.tile, [lanes])
                for tap in summing(taps, pixels.sums, terms=terms_of(steps)):
                    y, x = unravel(tap, (y_axis.taps, x_axis.taps))
                    y = line * y_axis.stride + y
                    under = (at * x_axis.stride + x for at in range(x_axis.tile))
                    cells = [self.winograd.cell(input, padding, tile, y, at, 0) for at in under]
                    pixels.accumulate(cells, weights[tap, block, 0, lane], steps, pitch)
                for at, value in enumerate(pixels.sums):
                    results[line, at, vector * self.width].store(lanes, value)

    def _finished(self, line: Buffer, channel: Index, is_direct: Register | None) -> list[Register]:
        x_axis = self.winograd.x_axis
        held = [line[x, channel].load(Lanes.full(self.width)) for x in range(x_axis.products)]
        if is_direct is None:
            return [value >> INTEGER_GAIN_BITS for value in _times(x_axis.matrices.outputs, held)]
        values = held[: x_axis.tile]
        with when(~is_direct, carrying=values):
            values[:] = _times(x_axis.matrices.outputs, held)
        return values

    def _store(
        self,
        output: Output,
        pixel: Index,
        left: Index,
        channel: Index,
        lanes: Lanes,
        values: list[Register],
    ) -> None:
        x_axis, width = self.winograd.x_axis, self.winograd.images[2]
        for x, value in enumerate(values):
            may_overhang = x > 0 and possibly((width - 1) % x_axis.tile < x)
            with when(index(left) < width - x) if may_overhang else nullcontext():
                output[pixel + x].store(channel, lanes, value)


@dataclass(frozen=True)
class FilterKernel(Kernel):
    """U = G g Gᵀ, as the artifact loads, since U is up to four times as large as the filter g.

    for each panel, plane and step along K:  # the jobs
        store sum(factors[plane, tap] * weights[tap, panel, step] for each tap)
    """

    planes: int
    blocks: int
    steps: int
    width: int

    name = "winograd_filter"

    @property
    def jobs(self) -> Grid:
        return self.blocks, self.planes, self.steps

    def emit(
        self,
        block: Index,
        plane: Index,
        step: Index,
        *,
        weights: Buffer,
        factors: Buffer,
        output: Output,
        zero_points: Buffer | None = None,
    ) -> None:
        row = output[ravel([plane, block, step], (self.planes, self.blocks, self.steps))]
        for at, lanes in vectors(weights.shape[-1], self.width):
            total = [Register.constant(0, factors.start.dtype).splat(self.width)]
            for tap in loop(weights.shape[0], carrying=total):
                weight = weights[tap, block, step, at].load(lanes).convert(total[0].dtype)
                if zero_points:
                    weight -= zero_points[0, block, at].load(lanes)
                total[0] += weight * factors[plane, tap].element().splat(self.width)
            row.store(at, lanes, total[0].convert(row.destination.dtype))


def _times(matrix: Array, values: Sequence[Register]) -> list[Register]:
    return [_combination(row.tolist(), values) for row in matrix]


def _combination(factors: list[float], values: Sequence[Register]) -> Register:
    terms = [(factor, x) for factor, x in zip(factors, values, strict=True) if factor]
    (factor, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = x if factor == 1 else x * factor
    for factor, x in rest:
        if abs(factor) == 1:
            total = total + x if factor > 0 else total - x
        else:
            total = fma(x, factor, total) if x.kind is Kind.FLOAT else total + x * factor
    return total
