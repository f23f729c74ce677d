"""Direct convolution on channels-last images."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from netkiln.dialect import Window
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.kernels.kernel import Epilogue, Grid, Kernel
from netkiln.pipelines.kernels.memory import Buffer, Pointer, unravel
from netkiln.pipelines.kernels.tiling import Tile, Tiling
from netkiln.pipelines.scalar import Index, index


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
        return self.tiling.blocks.count, self.groups, self.tiling.strips

    def emit(
        self,
        block: Index,
        group: Index,
        strip: Index,
        *,
        input: Buffer,
        filter: Buffer,
        result: Buffer,
        zeros: Buffer | None = None,
        bias: Buffer | None = None,
        residual: Buffer | None = None,
    ) -> None:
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
                    cells = [self._cell(input, zeros, p, tap, group * inputs) for p in pixels]
                    tile.accumulate(cells, filter[group, block, run * depth], depth, blocks.size)
                tile.store([result.start + row * result.shape[-1] for row in rows])

    def _runs(self, inputs: int) -> tuple[tuple[int, ...], int]:
        """The window as a grid of contiguous runs of input, and the length of one."""
        last = self.window.axes[-1]
        if self.groups == last.dilation == 1 and last.before == last.after == 0:
            return (*self.window.size[:-1], 1), last.size * inputs
        return self.window.size, inputs

    def _cell(
        self,
        input: Buffer,
        zeros: Buffer | None,
        pixel: Sequence[Index],
        tap: Sequence[Index],
        channel: Index,
    ) -> Pointer:
        batch, *position = pixel
        subscripts, inside = [], []
        for axis, at, cell, extent in zip(
            self.window.axes, position, tap, input.shape[1:-1], strict=True
        ):
            subscripts.append(subscript := axis.input_at(at, cell))
            if axis.before or axis.after:
                inside += [index(subscript) >= 0, index(subscript) < extent]
        pointer = input[batch, *subscripts, channel]
        if zeros is None:
            return pointer
        return pointer.where(functools.reduce(operator.and_, inside), zeros.start)
