"""Direct convolution on channels-last images."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from netkiln._specs import Shape
from netkiln.dialect import Window
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.kernel import Epilogue, Grid, Kernel
from netkiln.pipelines.kernels.memory import Buffer, Pointer, unravel
from netkiln.pipelines.kernels.tiling import Tile, Tiling
from netkiln.pipelines.scalar import Index, Scalar, index, where


@dataclass(frozen=True)
class ConvKernel(Kernel):
    """A tile's rows are output pixels, numbered through the batch so that small images fill tiles.

    `filter` is packed as [group, block, tap and input channel, output channel]. No padded copy of
    the image exists: a pixel whose tap falls outside reads from `zeros` instead.
    """

    tiling: Tiling
    window: Window
    groups: int
    clamp: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"conv_{'x'.join(map(str, self.window.size))}"

    @property
    def grid(self) -> Grid:
        return self.groups, self.tiling.workgroups

    def emit(
        self,
        group: Index,
        workgroup: Index,
        *,
        input: Buffer,
        filter: Buffer,
        result: Buffer,
        zeros: Buffer | None = None,
        bias: Buffer | None = None,
        residual: Buffer | None = None,
    ) -> None:
        block, strip = self.tiling.block_and_strip(workgroup)
        blocks, inputs = self.tiling.blocks, input.shape[-1] // self.groups
        taps, depth = self._runs(inputs)
        channel = group * blocks.channels + block * blocks.size
        epilogue = Epilogue(result, bias, residual, self.clamp)
        for lanes in blocks.cases(block):
            for rows in self.tiling.tiles(strip):
                pixels = [unravel(row, result.shape[:-1]) for row in rows]
                tile = Tile(len(rows), lanes, channel, epilogue)
                for run in loop(math.prod(taps), carrying=tile.sums):
                    tap = unravel(run, taps)
                    cells, steps = self._cells(input, zeros, pixels, tap, group * inputs, depth)
                    tile.accumulate(cells, filter[group, block, run * depth], steps, blocks.size)
                tile.store([result.start + row * result.shape[-1] for row in rows])

    def _runs(self, inputs: int) -> tuple[tuple[int, ...], int]:
        """The window as a grid of contiguous runs of input, and the length of one."""
        last = self.window.axes[-1]
        if self.groups == last.dilation == 1 and last.before == last.after == 0:
            return (*self.window.size[:-1], 1), last.size * inputs
        return self.window.size, inputs

    def _cells(
        self,
        input: Buffer,
        zeros: Buffer | None,
        pixels: Sequence[Sequence[Index]],
        tap: Sequence[Index],
        channel: Index,
        depth: int,
    ) -> tuple[list[Pointer], Index]:
        """Where each pixel reads a run, and how far: not at all, if all of them read padding."""
        axes = self.window.axes
        places = [list(map(WindowAxis.input_at, axes, pixel[1:], tap)) for pixel in pixels]
        cells = [input[pixel[0], *at, channel] for pixel, at in zip(pixels, places, strict=True)]
        if zeros is None:
            return cells, depth
        inside = [self._is_inside(at, input.shape[1:-1]) for at in places]
        cells = [cell.where(flag, zeros.start) for cell, flag in zip(cells, inside, strict=True)]
        return cells, where(functools.reduce(operator.or_, inside), index(depth), 0)

    def _is_inside(self, place: Sequence[Index], image: Shape) -> Scalar:
        conditions = []
        for axis, at, extent in zip(self.window.axes, place, image, strict=True):
            if axis.before or axis.after:
                conditions += [index(at) >= 0, index(at) < extent]
        return functools.reduce(operator.and_, conditions)
