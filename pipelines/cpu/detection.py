"""Non-maximum suppression and RoiAlign."""

from collections.abc import Sequence
from dataclasses import dataclass

from netkiln.pipelines.cpu.functions import combine_lanes
from netkiln.pipelines.cpu.memory import Buffer, Lanes, spread_out
from netkiln.pipelines.cpu.microkernel import store_rows
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop, repeat_while, when
from netkiln.pipelines.emit.detection import Overlap, Sampling, taps
from netkiln.pipelines.emit.indexing import ravel, within
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import BOOL, F32, I32, I64, Index, Register, fma, index, where
from netkiln.support import Shape

MOST_HELD = 1024  # boxes, which then fill half of the first-level cache


@dataclass(frozen=True)
class SuppressionKernel(Kernel):
    """A job is a row. The boxes that a pass keeps are held in scratch memory, one to a lane.

    alive = eligible
    while boxes are left:  # a pass
        for each of them that is alive:
            it stays so if the limit allows, and if no vector of held boxes overlaps it
            if so, hold it, or else leave it to the next pass
    """

    rows: int
    width: int
    overlap: Overlap

    name = "non_max_suppression"

    @property
    def jobs(self) -> Grid:
        return (self.rows,)

    def emit(
        self,
        row: Index,
        *,
        boxes: Buffer,
        eligible: Buffer,
        threshold: Buffer,
        limit: Buffer,
        output: Output,
    ) -> None:
        alive, count = output.destination_of(row), boxes.shape[1]
        held = Buffer.scratch((5, spread_out(MOST_HELD + self.width, F32)), F32)
        most_shared = threshold[0].element().splat(self.width)
        for at in loop(count):
            (alive + at).set_element(eligible[row, at].element())
        passes = [index(0), limit[0].element()]
        for _ in repeat_while(lambda: passes[0] < count, carrying=passes):
            state = [index(0), index(count), passes[1]]
            for at in loop(index(count), start=passes[0], carrying=state):
                stays = [Register.constant(0, I64)]
                is_open = (alive + at).element().convert(BOOL) & (state[2] > 0)
                with when(is_open, carrying=stays):
                    box = self._box(boxes, row, at)
                    stays[0] = self._is_clear(box, held, state[0], most_shared).convert(I64)
                (alive + at).set_element(stays[0])
                with when(stays[0].convert(BOOL), carrying=state):
                    filled, left, allowed = state
                    # The lanes after the last box hold copies of it, and so need no mask.
                    for part, numbers in enumerate(self._box(boxes, row, at)):
                        held[part, filled].store(Lanes.full(self.width), numbers)
                    fits = filled < MOST_HELD
                    state[0] = where(fits, filled + 1, filled)
                    state[1] = where(fits, left, left.minimum(at))
                    state[2] = allowed - fits.convert(I64)
            passes[:] = state[1:]

    def _box(self, boxes: Buffer, row: Index, at: Index) -> list[Register]:
        corners = [boxes[row, at, part].element() for part in range(4)]
        return [number.splat(self.width) for number in self.overlap.with_area(corners)]

    def _is_clear(
        self, box: Sequence[Register], held: Buffer, filled: Register, threshold: Register
    ) -> Register:
        search = [index(0), Register.constant(True, BOOL)]
        for _ in repeat_while(lambda: search[1] & (search[0] < filled), carrying=search):
            others = [held[part, search[0]].load(Lanes.full(self.width)) for part in range(5)]
            overlaps = combine_lanes("or", self.overlap.holds(others, box, threshold))
            search[:] = search[0] + self.width, ~overlaps
        return search[1]


@dataclass(frozen=True)
class RoiAlignKernel(Kernel):
    """`shape` is the result's, without its channels.

    for each region, block of channels and row of bins:  # the jobs
        for each bin:
            for each sample, and each of its four pixels:  sums += weight * input[pixel, channels]
            store epilogue(sums)
    """

    shape: Shape
    blocks: ChannelBlocks
    most_samples: int

    name = "roi_align"

    @property
    def jobs(self) -> Grid:
        return self.shape[0], self.blocks.count, self.shape[1]

    def emit(
        self,
        region: Index,
        block: Index,
        bin_row: Index,
        *,
        input: Buffer,
        images: Buffer,
        corners: Buffer,
        bins: Buffer,
        samples: Buffer,
        output: Output,
    ) -> None:
        image, channel = (
            within(images[region].element(), input.shape[0] - 1),
            block * self.blocks.size,
        )
        geometry, width = (corners, bins, samples), self.blocks.width
        down, across = (
            Sampling(extent, self.most_samples, *(x[region, axis].element() for x in geometry))
            for axis, extent in enumerate(input.shape[1:3])
        )
        zeros = Register.constant(0, F32 if input.start.dtype == F32 else I32).splat(width)
        for covered in self.blocks.cases(block):
            for bin_column in loop(self.shape[2]):
                sums = [zeros] * len(covered)
                for row in loop(down.taken, carrying=sums):
                    rows = down.neighbours(bin_row, row)
                    for column in loop(across.taken, carrying=sums):
                        columns = across.neighbours(bin_column, column)
                        for y, x, weight in taps(rows, columns, input.start.dtype):
                            pixel = input[image, y, x, channel]
                            sums[:] = (
                                _weighted(pixel.load(lanes), weight.splat(width), total)
                                for lanes, total in zip(covered, sums, strict=True)
                            )
                place = ravel([region, bin_row, bin_column], self.shape)
                store_rows(output, place, channel, covered, sums)


def _weighted(pixels: Register, weight: Register, total: Register) -> Register:
    if pixels.dtype == F32:
        return fma(pixels, weight, total)
    return pixels.convert(I32) * (weight & 0xFF) + total  # LLVM then knows that 16 bits suffice
