"""The transforms around the matrix products of a Winograd convolution.

Between them, a tensor is [plane, tile, channel], with a plane for each product of a tile.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from netkiln._specs import Array, Shape
from netkiln.pipelines.control_flow import loop, when
from netkiln.pipelines.kernels.conv import is_within
from netkiln.pipelines.kernels.cook_toom import Transform
from netkiln.pipelines.kernels.functions import fma
from netkiln.pipelines.kernels.kernel import Grid, Kernel, ceil_div
from netkiln.pipelines.kernels.memory import Buffer, Lanes, ravel, unravel, vectors
from netkiln.pipelines.kernels.tail import Output
from netkiln.pipelines.kernels.tiling import ChannelBlocks
from netkiln.pipelines.scalar import I16, Index, Scalar, index

_CHANNELS_AT_ONCE = 128  # so that a half-transformed tile stays in L1
_AXIS_GAIN, INTEGER_GAIN_BITS = 2, 2  # integer weights are scaled up, so that they stay whole


@dataclass(frozen=True)
class Winograd:
    down: Transform
    across: Transform
    images: Shape  # the batch, height and width of the result

    @property
    def grid(self) -> Shape:
        batch, height, width = self.images
        return batch, ceil_div(height, self.down.tile), ceil_div(width, self.across.tile)

    @property
    def tiles(self) -> int:
        batch, rows, columns = self.grid
        return batch * rows * columns

    @property
    def planes(self) -> int:
        return self.down.products * self.across.products


@dataclass(frozen=True)
class TransformKernel(Kernel):
    """Transforms a tile's columns into scratch memory, and then its rows."""

    winograd: Winograd
    channels: int
    width: int

    @property
    def blocks(self) -> ChannelBlocks:
        return ChannelBlocks(self.channels, _CHANNELS_AT_ONCE // self.width, self.width)

    @property
    def jobs(self) -> Grid:
        return self.winograd.tiles, self.blocks.count


@dataclass(frozen=True)
class InputKernel(TransformKernel):
    before: tuple[int, int]

    @property
    def name(self) -> str:
        return "winograd_input"

    def emit(
        self, tile: Index, block: Index, *, input: Buffer, padding: Buffer, output: Output
    ) -> None:
        down, across = self.winograd.down, self.winograd.across
        image, row, column = unravel(tile, self.winograd.grid)
        top = row * (down.tile * down.stride) - self.before[0]
        left = column * (across.tile * across.stride) - self.before[1]
        first, (_, height, width, _) = block * self.blocks.size, input.shape
        half = Buffer.scratch((down.products, across.patch, self.blocks.size), input.start.dtype)
        for covered in self.blocks.cases(block):
            channels = sum(lanes.used for lanes in covered)
            for x in loop(across.patch):
                cells = [
                    input[image, top + y, left + x, first].where(
                        is_within(top + y, height) & is_within(left + x, width), padding.start
                    )
                    for y in range(down.patch)
                ]
                for at, lanes in vectors(channels, self.width):
                    patch = [(cell + at).load(lanes) for cell in cells]
                    for y, value in enumerate(_times(down.matrices[0], patch)):
                        half[y, x, at].store(lanes.whole(), value)
            for line in loop(down.products):
                planes = (line * across.products + x for x in range(across.products))
                rows = [output[plane * self.winograd.tiles + tile] for plane in planes]
                for at, lanes in vectors(channels, self.width):
                    patch = [half[line, x, at].load(lanes.whole()) for x in range(across.patch)]
                    for destination, value in zip(
                        rows, _times(across.matrices[0], patch), strict=True
                    ):
                        destination.store(first + at, lanes, value)


@dataclass(frozen=True)
class OutputKernel(TransformKernel):
    @property
    def name(self) -> str:
        return "winograd_output"

    def emit(self, tile: Index, block: Index, *, planes: Buffer, output: Output) -> None:
        down, across, images = self.winograd.down, self.winograd.across, self.winograd.images
        image, row, column = unravel(tile, self.winograd.grid)
        top, left, first = row * down.tile, column * across.tile, block * self.blocks.size
        half = Buffer.scratch((down.tile, across.products, self.blocks.size), planes.start.dtype)
        for covered in self.blocks.cases(block):
            channels = sum(lanes.used for lanes in covered)
            for x in loop(across.products):
                cells = [planes[y * across.products + x, tile, first] for y in range(down.products)]
                for at, lanes in vectors(channels, self.width):
                    products = [(cell + at).load(lanes) for cell in cells]
                    for y, value in enumerate(_times(down.matrices[2], products)):
                        half[y, x, at].store(lanes.whole(), value)
            for line in loop(index(images[1] - top).minimum(down.tile)):
                pixel = ravel([image, top + line, left], images)
                for at, lanes in vectors(channels, self.width):
                    products = [
                        half[line, x, at].load(lanes.whole()) for x in range(across.products)
                    ]
                    self._store(output, pixel, left, first + at, lanes, products)

    def _store(
        self,
        output: Output,
        pixel: Index,
        left: Index,
        channel: Index,
        lanes: Lanes,
        products: list[Scalar],
    ) -> None:
        across, width = self.winograd.across, self.winograd.images[2]
        for x, value in enumerate(_times(across.matrices[2], products)):
            may_overhang = 0 < width % across.tile <= x
            with when(index(left) < width - x) if may_overhang else nullcontext():
                output[pixel + x].store(
                    channel, lanes, value if value.kind == "f" else value >> INTEGER_GAIN_BITS
                )


@dataclass(frozen=True)
class FilterKernel(Kernel):
    """Transforms packed codes, whose planes would triple an artifact's size."""

    winograd: Winograd
    blocks: int
    steps: int
    width: int

    @property
    def name(self) -> str:
        return "winograd_filter"

    @property
    def jobs(self) -> Grid:
        return self.blocks, self.steps

    def emit(
        self,
        block: Index,
        step: Index,
        *,
        weights: Buffer,
        output: Output,
        zero_points: Buffer | None = None,
    ) -> None:
        down, across = (
            t.matrices[1] * _AXIS_GAIN for t in (self.winograd.down, self.winograd.across)
        )
        grid, length = (self.winograd.planes, self.blocks, self.steps), across.shape[1]
        for at, lanes in vectors(weights.shape[-1], self.width):
            taps = [
                weights[tap, block, step, at].load(lanes).convert(I16)
                for tap in range(weights.shape[0])
            ]
            if zero_points:
                taps = [tap - zero_points[0, block, at].load(lanes) for tap in taps]
            lines = [
                _times(across, taps[start : start + length])
                for start in range(0, len(taps), length)
            ]
            for x, column in enumerate(zip(*lines, strict=True)):
                for y, value in enumerate(_times(down, column)):
                    output[ravel([y * len(across) + x, block, step], grid)].store(at, lanes, value)


def _times(matrix: Array, values: Sequence[Scalar]) -> list[Scalar]:
    return [_combination(row.tolist(), values) for row in matrix]


def _combination(factors: list[float], values: Sequence[Scalar]) -> Scalar:
    terms = [(factor, x) for factor, x in zip(factors, values, strict=True) if factor]
    (factor, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = x if factor == 1 else x * factor
    for factor, x in rest:
        if abs(factor) == 1:
            total = total + x if factor > 0 else total - x
        else:
            total = fma(x, factor, total) if x.kind == "f" else total + x * factor
    return total
