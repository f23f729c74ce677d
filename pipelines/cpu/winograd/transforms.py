"""The transforms of one tile, with a channel in each lane. B and A are in cook_toom.py."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output, joined
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.cpu.winograd.combinations import times
from netkiln.pipelines.cpu.winograd.outliers import PatchPeaks
from netkiln.pipelines.cpu.winograd.tiles import Winograd
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, ravel, unravel
from netkiln.pipelines.emit.register import F32, Index, Register, index, where
from netkiln.pipelines.emit.summation import summing, terms_of

_CHANNELS_AT_ONCE = 128  # so that a half-transformed tile stays in L1


@dataclass(frozen=True)
class TileTransform:
    winograd: Winograd
    channels: int
    width: int

    @property
    def blocks(self) -> ChannelBlocks:
        """They are even, since a last one of few channels would often seem to hold an outlier."""
        count = ceil_div(self.channels, _CHANNELS_AT_ONCE)
        return ChannelBlocks(self.channels, ceil_div(self.channels, count * self.width), self.width)

    def _outputs_within(self, place: Sequence[Index]) -> list[Index]:
        return [
            axis.outputs_within(n) for axis, n in zip(self.winograd.axes, place[1:], strict=True)
        ]


@dataclass(frozen=True)
class InputTransform(TileTransform):
    """V = Bᵀ d B, for a block of channels of each of a tile's patches d.

    for each column of the patch:  partial[:, column] = Bᵀ d[:, column]
    for each row of partial:  store partial[row] B, one value in each plane

    Bytes wrap around on the way. A shift for each plane then brings its range into theirs.
    """

    shifts: tuple[int, ...] = ()

    def emit(
        self, tile: Index, block: Index, input: Buffer, padding: Buffer, planes: Buffer
    ) -> Register | None:
        """`planes` is [plane, piece * channel]. For floats, returns whether there is an outlier."""
        winograd, place, first = self.winograd, self.winograd.place(tile), block * self.blocks.size
        (y_axis, x_axis), dtype = (axis.transform for axis in winograd.axes), input.start.dtype
        peaks = PatchPeaks(y_axis, x_axis, self.width) if dtype == F32 else None
        has_rows = x_axis.patch > 1  # without which the first step is the last
        partial = (
            Buffer.scratch((y_axis.products, x_axis.patch, self.blocks.size), dtype)
            if has_rows
            else None
        )
        for piece, (top, left, is_whole) in enumerate(winograd.corners):
            target = replace(planes, start=planes[0, piece * self.channels + first])
            for x in range(x_axis.patch):
                rows = range(top, top + y_axis.patch)
                cells = [winograd.cell(input, padding, place, y, left + x, first) for y in rows]
                for at, lanes in self.blocks.vectors_of(
                    block, carrying=peaks.held if peaks else None
                ):
                    column = [(cell + at).load(lanes) for cell in cells]
                    if peaks:
                        peaks.include(x, column, in_windows=is_whole)
                    for y, value in enumerate(times(y_axis.matrices.inputs, column)):
                        cell = partial[y, x, at] if partial else target[y, at]
                        cell.store(lanes.whole() if partial else lanes, value)
            if partial:
                self._transform_rows(block, partial, target)
        return peaks.has_outlier(self._outputs_within(place)) if peaks else None

    def _transform_rows(self, block: Index, partial: Buffer, planes: Buffer) -> None:
        x_axis = self.winograd.x_axis.transform
        for y in range(partial.shape[0]) if self.shifts else loop(partial.shape[0]):
            for at, lanes in self.blocks.vectors_of(block):
                row = [partial[y, x, at].load(lanes.whole()) for x in range(x_axis.patch)]
                for x, value in enumerate(times(x_axis.matrices.inputs, row)):
                    plane = y * x_axis.products + x
                    shift = self.shifts[plane] if self.shifts and isinstance(plane, int) else 0
                    planes[plane, at].store(lanes, value + shift if shift else value)


@dataclass(frozen=True)
class OutputTransform(TileTransform):
    """Y = Aᵀ M A, for a block of channels of a tile's products M.

    if the tile's patch held an outlier:  convolve its pixels directly, with the microkernel
    else for each column of M:  partial[:, column] = Aᵀ M[:, column]
    for each row of partial within the image:  store epilogue(partial[row] A, or the direct pixels)
    """

    def emit(
        self,
        tile: Index,
        block: Index,
        planes: Buffer,
        output: Output,
        has_outlier: Register | None,
        **original: Buffer,
    ) -> None:
        """`planes` is [plane, channel]. An outlier needs the convolution's `original` operands."""
        winograd, place, first = self.winograd, self.winograd.place(tile), block * self.blocks.size
        y_axis, x_axis = (axis.transform for axis in winograd.axes)
        partial = Buffer.scratch(
            (y_axis.tile, x_axis.products, self.blocks.size), planes.start.dtype
        )
        if has_outlier is not None:
            with when(has_outlier):
                self._convolve_directly(place, block, partial, **original)
        down_outputs = winograd.y_axis.matrices(in_integers=has_outlier is None).outputs
        with when(None if has_outlier is None else ~has_outlier):
            for x in loop(x_axis.products):
                cells = [planes[y * x_axis.products + x, first] for y in range(y_axis.products)]
                for at, lanes in self.blocks.vectors_of(block):
                    column = [(cell + at).load(lanes) for cell in cells]
                    for y, value in enumerate(times(down_outputs, column)):
                        partial[y, x, at].store(lanes.whole(), value)
        (down, across), (lines, columns) = winograd.axes, self._outputs_within(place)
        for line in loop(
            lines if isinstance(columns, int) else where(columns > 0, index(lines), 0)
        ):
            top = down.first_output(place[1]) + line * down.window.dilation
            corner = [place[0], top, across.first_output(place[2])]
            pixel = ravel(corner, (winograd.batch, down.outputs, across.outputs))
            # What lies beyond the image goes to the last pixel, before that pixel's own result.
            places = (
                x if isinstance(columns, int) else index(x).minimum(columns - 1)
                for x in range(x_axis.tile)
            )
            rows = [output[pixel + x * across.window.dilation] for x in places]
            for at, lanes in self.blocks.vectors_of(block):
                values = joined(self._finished(partial.within([line]), at, has_outlier))
                results = output.finished(rows, first + at, lanes, values)
                for row, result in reversed(list(zip(rows, results, strict=True))):
                    (row.destination + first + at).store(lanes, result)

    def _convolve_directly(
        self,
        place: Sequence[Index],
        block: Index,
        results: Buffer,
        *,
        input: Buffer,
        padding: Buffer,
        weights: Buffer,
    ) -> None:
        """`weights` are [tap, panel, input channel, channel]."""
        winograd = self.winograd
        lanes = Lanes.full(self.width)
        _, panels, _, pitch = weights.shape
        (down, across), steps = (axis.transform for axis in winograd.axes), input.shape[-1]
        size = tuple(axis.window.size for axis in winograd.axes)
        # The outputs of a line share a register tile, or if there is one to a line, all of them.
        tall, wide = (down.tile, 1) if across.tile == 1 else (1, across.tile)
        outputs = list(itertools.product(range(tall), range(wide)))
        for vector in loop((index(self.blocks.size_of(block)) + self.width - 1) // self.width):
            panel, lane = unravel(block * self.blocks.size + vector * self.width, (panels, pitch))
            for line in loop(down.tile // tall):
                pixels = Microkernel(Dot(), len(outputs), [lanes])
                for tap in summing(size[0] * size[1], pixels.sums, terms=terms_of(steps)):
                    y, x = unravel(tap, size)
                    cells = [
                        winograd.cell(
                            input,
                            padding,
                            place,
                            (line + i) * down.stride + y,
                            j * across.stride + x,
                            0,
                        )
                        for i, j in outputs
                    ]
                    pixels.accumulate(cells, weights[tap, panel, 0, lane], steps, pitch)
                for (i, j), value in zip(outputs, pixels.sums, strict=True):
                    results[line + i, j, vector * self.width].store(lanes, value)

    def _finished(self, line: Buffer, channel: Index, is_direct: Register | None) -> list[Register]:
        x_axis = self.winograd.x_axis.transform
        held = [line[x, channel].load(Lanes.full(self.width)) for x in range(x_axis.products)]
        if is_direct is None:
            scaled = times(x_axis.whole_matrices.outputs, held)
            return [value >> self.winograd.gain_bits for value in scaled]
        values = held[: x_axis.tile]
        with when(~is_direct, carrying=values):
            values[:] = times(x_axis.matrices.outputs, held)
        return values
