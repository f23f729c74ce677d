"""Weights in blocks, which a thread unpacks on their way to shared memory."""

from dataclasses import dataclass
from typing import NamedTuple

from netkiln.pipelines.emit.register import F32, I32, Index, Register, index
from netkiln.pipelines.gpu.memory import WORD_BYTES, Buffer


class BlockFormat(NamedTuple):
    bits: int
    length: int


@dataclass(frozen=True)
class BlockReader:
    """The buffers are the operands of `kiln.dequantize_blocks`, as [product, row, column]."""

    format: BlockFormat
    codes: Buffer
    scales: Buffer
    zero_points: Buffer | None = None

    def weights(self, product: Index, depth: Index, column: Index, count: int) -> list[Register]:
        """Of `count` neighbouring columns."""
        (bits, length), per_byte = self.format, 8 // self.format.bits
        at, block = (
            self.codes[product, depth // per_byte, column],
            (product, depth // length, column),
        )
        if count == WORD_BYTES:
            (word,) = self.codes.words(at, 1)
            held = [word >> 8 * lane for lane in range(count)]
        else:
            held = [byte.convert(I32) for byte in self.codes.load(at, count)]
        shift = index(depth % per_byte * bits).convert(I32)
        codes = ((byte >> shift & 2**bits - 1).convert(F32) for byte in held)
        zeros = [Register.constant(2 ** (bits - 1), F32)] * count
        if self.zero_points:
            zeros = self.zero_points.load(self.zero_points[block], count)
        scales = self.scales.load(self.scales[block], count)
        return [(x - zero) * scale for x, zero, scale in zip(codes, zeros, scales, strict=True)]
