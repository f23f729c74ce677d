"""A thread's register tile, for each kind of number and instruction.

Tiles in shared memory hold 32-bit words: a float32, two halves or four bytes, which follow each
other along the depth. The input's tile is [row, depth] and the weights' is [depth, column].
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from netkiln.dialect.bindings import ir
from netkiln.pipelines.emit.indexing import unravel
from netkiln.pipelines.emit.register import F32, I32, Index, Register, fma
from netkiln.pipelines.gpu.memory import LANES, WORD_BYTES, Buffer, lanes_for
from netkiln.pipelines.gpu.ptx import ptx
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.workgroup import Shared
from netkiln.support import DType


@dataclass(frozen=True)
class Dot:
    """Each thread multiplies float32 by itself.

    Its rows, and its granules of columns, are spread over the tile, so that neighbouring threads
    read different banks of shared memory.
    """

    packed: ClassVar[int] = 1  # numbers in a word
    held: ClassVar[int] = 1  # registers that `read` fills for a word
    word: ClassVar[DType] = F32
    sums: ClassVar[DType] = F32
    stride: ClassVar[int] = LANES  # words of depth that `multiply` takes at a time
    live: ClassVar[int] = LANES  # words of a granule of depth that hold numbers

    def padding(self, count: int) -> list[Register]:
        """What `read` would give for numbers outside the image."""
        return [Register.constant(0, F32)] * count

    def read(self, input: Buffer, at: Index, count: int) -> list[Register]:
        return input.load(at, count)

    def longest_run(self, channels: int) -> int:
        """How many numbers `read` can take at once from a pixel."""
        return lanes_for(channels)

    def next_word(self, read: Iterator[Register]) -> Register:
        return next(read)

    def fits(self, tiling: Tiling) -> bool:
        return tiling.depth % (tiling.slices * self.stride) == 0

    def pitches(self, tiling: Tiling) -> tuple[int, int]:
        """Of the two tiles, in granules. An odd one keeps rows out of each other's banks."""
        return tiling.depth // LANES | 1, tiling.columns // LANES

    def weight_row(self, step: Index) -> Index:
        """Where the weights of a word of depth lie in their tile."""
        return step

    def places(self, tiling: Tiling, thread: Index) -> tuple[list[Index], list[Index]]:
        """The rows of a thread's sums, and the granules of their columns.

        Four neighbours form a square, since shared memory serves pairs of equal reads as one.
        """
        down, across = tiling.rows // tiling.mr, tiling.columns // tiling.nr
        high, wide = min(down, 2), min(across, 2)
        band, pair, lower, right = unravel(thread, (down // high, across // wide, high, wide))
        rows = [band * high + lower + n * down for n in range(tiling.mr)]
        return rows, [pair * wide + right + n * across for n in range(tiling.nr // LANES)]

    def multiply(
        self,
        tiling: Tiling,
        thread: Register,
        inputs: Shared,
        weights: Shared,
        sums: list[Register],
    ) -> None:
        """Adds the products of the first `stride` words of depth to the sums."""
        (top, *_), (left, *_) = self.places(tiling, thread)
        (input_pitch, weight_pitch), (rows, columns) = self.pitches(tiling), self.places(tiling, 0)
        # From the thread's own corner on, each load has a constant offset, which costs nothing.
        inputs, weights = inputs + top * input_pitch, weights + left
        lhs = [inputs.load(row * input_pitch) for row in rows]
        for step in range(self.live):
            rhs = [w for column in columns for w in weights.load(column + step * weight_pitch)]
            for at, total in enumerate(sums):
                row, column = divmod(at, tiling.nr)
                sums[at] = self.add(total, lhs[row][step], rhs[column])

    def add(self, total: Register, input: Register, weight: Register) -> Register:
        return fma(input, weight, total)


@dataclass(frozen=True)
class ColorDot(Dot):
    """For an image of three channels, taken as four, so that a granule is one tap of the window.

    A thread then finds a tap's place and tests its bounds once, and not for each channel.
    """

    live = 3

    def read(self, input: Buffer, at: Index, count: int) -> list[Register]:
        places = (at + channel * input.layout.strides[-1] for channel in range(self.live))
        return [x for place in places for x in input.load(place)] + self.padding(count - self.live)


@dataclass(frozen=True)
class ByteDot(Dot):
    """Four products of 8-bit codes and int8 weights to an instruction."""

    device: str
    codes: DType
    zero_point: int
    packed, word, sums = 4, I32, I32

    def padding(self, count: int) -> list[Register]:
        (word,) = np.full(WORD_BYTES, self.zero_point, self.codes).view(I32)
        return [Register.constant(word, I32)] * (count // self.packed)

    def read(self, input: Buffer, at: Index, count: int) -> list[Register]:
        return input.words(at, count // self.packed)

    def longest_run(self, channels: int) -> int:
        return super().longest_run(channels // self.packed) * self.packed

    def add(self, total: Register, input: Register, weight: Register) -> Register:
        sign = "u" if self.codes == np.uint8 else "s"
        if self.device == "cuda":
            return ptx(f"dp4a.{sign}32.s32 $0, $1, $2, $3;", I32, 1, input, weight, total)[0]
        name = "spirv.SUDot" if sign == "u" else "spirv.SDot"
        operands = [weight.handle, input.handle]
        packing = ir.Attribute.parse("#spirv.packed_vector_format<PackedVectorFormat4x8Bit>")
        dot = ir.Operation.create(name, [total.handle.type], operands, {"format": packing})
        return total + Register(dot.result, I32)
