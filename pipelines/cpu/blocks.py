"""One step of a product with weights in blocks, which are unpacked in registers."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netkiln.pipelines.cpu.dots import Dot, call_intrinsic
from netkiln.pipelines.cpu.memory import CACHE_LINE, Lanes, Pointer
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import F32, I32, Register, fma, vector_of
from netkiln.support import DType

WORD_BITS = 32
_SUMS_IN_FLIGHT = 6
_PREFETCHED_BYTES = 8192  # how far ahead a lone row fetches, which has to wait for memory


@dataclass(frozen=True)
class BlockDot(Dot):
    """A step is a block. Its bytes are words of codes, the scales, and perhaps the zero points.

    Each of those is a row of NR, with a channel in each lane.

        partial[MR, NR] = 0
        for each word of the block, and unrolled, each code in it:
            w[NR] = code - zero point
            for each of the MR rows:  partial[row] += broadcast(input[row, k]) * w
        sums += partial * scale
    """

    bits: int
    block: int
    scales: DType
    zero_points: DType | None
    permute: str | None  # the intrinsic that looks each lane's lowest bits up in a vector
    nr: int = 0  # once the tile is chosen

    temporaries, weight_registers, decoding_cost, is_long = 2, 2, 2, True

    @property
    def kr(self) -> int:  # type: ignore[override]
        return self.block

    @property
    def widths(self) -> list[int]:
        """The bytes that a channel has in each row."""
        parameters = [x.itemsize for x in (self.scales, self.zero_points) if x is not None]
        return [WORD_BITS // 8] * self.words + parameters

    @property
    def words(self) -> int:
        return self.block * self.bits // WORD_BITS

    def step(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer | None],
        weights: Pointer,
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        width, count, per_word = block[0].width, len(sums), WORD_BITS // self.bits

        def row(start: Register | int, dtype: DType) -> list[Register]:
            return [_loaded(weights + start * self.nr, lanes, dtype) for lanes in block]

        zeros: Sequence[Register | None] = [None] * len(block)
        if self.zero_points is not None:
            stored = row(sum(self.widths[:-1]), self.zero_points)
            zeros = [zero.convert(F32) - 2 ** (self.bits - 1) for zero in stored]
        # A few sums would wait for each other, so neighbouring codes get sums of their own.
        partial = [sums[0].like(0)] * (count * (1 + (count < _SUMS_IN_FLIGHT)))
        for word in loop(self.words, carrying=partial):
            for line in range(0, self.nr * I32.itemsize, CACHE_LINE) if len(inputs) == 1 else ():
                (weights + word * (self.nr * I32.itemsize) + line + _PREFETCHED_BYTES).prefetch()
            packed = row(word * I32.itemsize, I32)
            for field in range(per_word):
                codes = (self._centered(each, field) for each in packed)
                factors = [x if z is None else x - z for x, z in zip(codes, zeros, strict=True)]
                for number, input in enumerate(inputs):
                    assert input is not None
                    x = (input + word * per_word + field).element().splat(width)
                    first = field * count % len(partial) + number * len(block)
                    for at, factor in enumerate(factors, first):
                        partial[at] = fma(x, factor, partial[at])
        scales = [scale.convert(F32) for scale in row(self.words * I32.itemsize, self.scales)]
        for at in range(count):
            total = functools.reduce(operator.add, partial[at::count])
            sums[at] = fma(total, scales[at % len(block)], sums[at])

    def _centered(self, words: Register, field: int) -> Register:
        """One code of each word, less `2**(bits - 1)`."""
        half, (lanes,) = 2 ** (self.bits - 1), words.handle.type.shape
        if self.permute and 2**self.bits <= lanes:
            table = vector_of(np.arange(lanes, dtype=F32) % (2 * half) - half)
            return call_intrinsic(self.permute, table, table, words >> field * self.bits)
        signs: int = sum(half << at for at in range(0, WORD_BITS, self.bits)) - 2**WORD_BITS
        highest = (words ^ signs) << WORD_BITS - (field + 1) * self.bits
        return (highest >> WORD_BITS - self.bits).convert(F32)


def _loaded(row: Pointer, lanes: Lanes, dtype: DType) -> Register:
    length = lanes.width * dtype.itemsize
    return row.load(Lanes(lanes.offset * dtype.itemsize, length, length)).reinterpret(dtype)
