"""The microkernel that all products share."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import CACHE_LINE, Buffer, Lanes, Pointer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import pieces
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import F32, Index, Register
from netkiln.pipelines.emit.summation import BLOCK, summing
from netkiln.support import is_fixed
from netkiln.support.sizes import most, typical

_SUMS_IN_FLIGHT = 8
_CHAINS_IN_FLIGHT = 6  # of a long epilogue; with more, it runs out of registers
_UNROLLED_STEPS = 4
_LEAST_STREAM_BYTES = 8192


@dataclass(frozen=True)
class Prefetcher:
    """Fetches the next panel of weights bit by bit, while the tiles work through this one."""

    position: Pointer
    stride: int  # from one step to the next

    @staticmethod
    def over(panel: Pointer, steps: int, pitch: int, tile: Index, tiles: int) -> "Prefetcher":
        stride = ceil_div(pitch, tiles)
        ahead = steps * pitch + tile % tiles * (steps * stride)
        return Prefetcher(panel + ahead, stride)

    def __add__(self, steps: Index) -> "Prefetcher":
        return replace(self, position=self.position + steps * self.stride)

    def fetch(self, steps: int = 1) -> None:
        lines = ceil_div(steps * most(self.stride) * self.position.dtype.itemsize, CACHE_LINE)
        for line in range(lines):
            (self.position + line * steps * self.stride // lines).prefetch()


class Microkernel:
    """A tile of MR rows by NR channels, whose sums stay in vector registers.

        sums[MR, NR] = bias
        for each step of KR along the depth K:
            w[NR] = the step's packed weights
            for each of the MR rows, unrolled:  sums[row] += broadcast(input[row, step]) * w
        store epilogue(sums)

    A float sum starts afresh within KC steps, and the partial sums are added (emit/summation.py).
    """

    def __init__(
        self,
        dot: Dot,
        mr: int,
        block: list[Lanes],
        bias: Pointer | None = None,
        *,
        offsets: Pointer | None = None,
        zero_points: Pointer | None = None,
    ) -> None:
        """`block` has the vectors that make up NR, and `dot` the instruction for a step.

        The sums start from `bias + offsets`. `zero_points` lie like one step's weights.
        """
        self._dot, self._mr, self._block, self._zero_points = dot, mr, block, zero_points
        self.sums = dot.started([self._initial(lanes, bias, offsets) for lanes in block], mr)

    def _initial(self, lanes: Lanes, bias: Pointer | None, offsets: Pointer | None) -> Register:
        sums = bias.load(lanes) if bias else Register.constant(0, self._dot.sums).splat(lanes.width)
        return sums + offsets.load(lanes.whole()) if offsets else sums

    def step(self, inputs: Sequence[Pointer | None], weights: Pointer) -> None:
        """Adds one step for each row that has an input."""
        self._dot.step(self.sums, inputs, weights, self._block, self._zero_points)

    def accumulate(
        self,
        inputs: Sequence[Pointer],
        weights: Pointer,
        steps: Index,
        pitch: int,
        prefetcher: Prefetcher | None = None,
        *,
        most: int | None = None,
        kc: int = BLOCK,
        streams: int = 1,
        stride: int = 1,
    ) -> None:
        """The loop over K, whose steps of weights are `pitch` apart, and its inputs `stride`.

        `most` bounds `steps`. A turn of the loop takes a few steps in a row. With several
        `streams`, it takes one from each of up to so many parts of K.
        """

        def add_steps(tile: Microkernel, first: Index, count: int = 1) -> None:
            offset = first * (stride * self._dot.kr)
            rows, start = [row + offset for row in inputs], weights + first * pitch
            if count == 1:
                tile.step(rows, start)
            else:
                each = [start + step * pitch for step in range(count)]
                self._dot.steps(tile.sums, rows, each, self._block, self._zero_points)

        count, unrolls = len(self.sums), self._dot.sums == F32 and not self._dot.is_long
        # One narrow row would wait for each sum, so neighbouring steps get sums of their own.
        ways = max(_SUMS_IN_FLIGHT // count, 1) if len(inputs) == 1 and unrolls else 1
        parts = _UNROLLED_STEPS if unrolls and count >= _SUMS_IN_FLIGHT else ways
        if in_streams := streams > 1 and not (isinstance(steps, Register) or self._dot.is_long):
            room = typical(steps) * pitch * weights.dtype.itemsize // _LEAST_STREAM_BYTES
            parts = max(min(streams, room) // ways, 1) * ways
        joint = self._dot.joint_steps if stride == ways == 1 and not in_streams else 1
        parts = max(parts, joint)
        way = Microkernel(self._dot, len(inputs), self._block, zero_points=self._zero_points)
        held, turns = self.sums + way.sums * (ways - 1), steps // parts
        most_turns = most and ceil_div(most, parts)
        for turn in summing(turns, held, most=most_turns, terms=parts // ways, block=kc):
            if prefetcher:
                (prefetcher + turn * parts).fetch(parts)
            for part in range(0, parts, joint):
                own = slice(part % ways * count, (part % ways + 1) * count)
                way.sums = held[own]
                add_steps(way, part * turns + turn if in_streams else turn * parts + part, joint)
                held[own] = way.sums
        self.sums[:] = (functools.reduce(operator.add, held[at::count]) for at in range(count))
        done = turns * parts
        if joint > 1 and isinstance(steps, int) and is_fixed(steps) and steps - done >= 2:
            add_steps(self, done, 2)
            done += 2
        for step in loop(steps, start=done, carrying=self.sums) if parts > 1 else ():
            add_steps(self, step)

    def store(self, output: Output, first_row: Index, channel: Index) -> None:
        store_rows(output, first_row, channel, self._block, self._dot.finished(self.sums, self._mr))


def store_rows(
    output: Output, first_row: Index, channel: Index, block: list[Lanes], values: list[Register]
) -> None:
    """`values` are those of consecutive rows, with a vector for each part of the block."""
    rows = [values[at : at + len(block)] for at in range(0, len(values), len(block))]
    if output.epilogue.is_short or len(rows) == 1:
        for number, vectors in enumerate(rows):
            destination = output[first_row + number]
            for lanes, value in zip(block, vectors, strict=True):
                destination.store(channel, lanes, value)
        return
    # A long epilogue needs the registers, and its copies would be slow to compile.
    shape = len(rows), len(block) * block[0].width
    parked = Buffer.scratch(shape, values[0].dtype or F32, briefly=True)
    for number, vectors in enumerate(rows):
        for lanes, value in zip(block, vectors, strict=True):
            parked[number].store(lanes.whole(), value)
    # As one long vector, since narrow results are packed from several registers at once.
    all_lanes = Lanes(0, sum(lanes.used for lanes in block), parked.shape[1])
    for first, count in pieces(len(rows), max(_CHAINS_IN_FLIGHT // len(block), 1)):
        places = [output[first_row + first + row] for row in range(count)]
        computed = parked[first].load(Lanes.full(count * all_lanes.width))
        for place, result in zip(
            places, output.finished(places, channel, all_lanes, computed), strict=True
        ):
            (place.destination + channel).store(all_lanes, result)
