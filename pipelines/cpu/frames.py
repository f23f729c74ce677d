"""A network's first convolution, straight from the bytes of a camera's frame."""

from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Window
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.narrow import NarrowKernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import cover
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, fma, index, shuffled, vector_of

_BAND = 4  # lines of the result, which share most of their input


def rows_under_band(window: Window) -> int:
    down = window.axes[0]
    return (_BAND - 1) * down.stride + down.span


@dataclass(frozen=True)
class FrameKernel(Kernel):
    """`input` is [image, row, byte]. Its floats exist only a few rows at a time, in the cache.

    for each image, and each band of lines of the result:  # the jobs
        for each row of the frame under the band:
            floats[row] = frame[row, picks] * scale + shift
        for each line of the band, and each panel:  run the narrow convolution on the floats
    """

    conv: NarrowKernel
    images: int
    lines: int  # of each image's result
    width: int  # of the frame
    picks: tuple[int, ...]
    scale: tuple[float, ...]
    shift: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"frame_{self.conv.name}"

    @property
    def jobs(self) -> Grid:
        return self.images, ceil_div(self.lines, _BAND)

    def emit(
        self, image: Index, band: Index, *, input: Buffer, weights: Buffer, output: Output
    ) -> None:
        window, (_, height, length) = self.conv.window, input.shape
        floats = Buffer.scratch((rows_under_band(window), self.width, len(self.picks)), F32)
        first, depth = index(band * _BAND), length // self.width
        top = window.axes[0].input_at(first, 0)
        for row in loop((top + floats.shape[0]).minimum(height), start=top.maximum(0)):
            pixels = min(self.conv.blocks.width, self.width)
            for column, _ in cover(0, self.width, [pixels]):
                frame = input[image, row, column * depth].load(Lanes.full(pixels * depth))
                converted = self._converted(frame, pixels, depth)
                floats[row - top, column].store(Lanes.full(pixels * len(self.picks)), converted)
        whole = Buffer(floats[-top], (self.images, height, *floats.shape[1:]), (0, *floats.strides))
        for line in loop((first + _BAND).minimum(self.lines), start=first):
            for panel in loop(self.conv.blocks.count):
                at = image * self.lines + line
                self.conv.emit(at, 0, panel, input=whole, weights=weights, output=output)

    def _converted(self, frame: Register, pixels: int, depth: int) -> Register:
        places = [pixel * depth + pick for pixel in range(pixels) for pick in self.picks]
        scale, shift = (vector_of(np.array(x * pixels, F32)) for x in (self.scale, self.shift))
        return fma(shuffled(frame, frame, places).convert(F32), scale, shift)
