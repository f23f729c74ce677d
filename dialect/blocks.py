"""Known weights in blocks, on their way into the IR."""

import functools
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.builder import Builder
from netkiln.dialect.value import Value
from netkiln.support import Array


@dataclass(frozen=True)
class Blocks:
    """As the operands of `kiln.dequantize_blocks`, but with an element for each code."""

    codes: Array
    scales: Array
    zero_points: Array | None
    axis: int
    block: int
    bits: int

    @staticmethod
    def of_bytes(
        codes: Array, scales: Array, zero_points: Array, axis: int, block: int
    ) -> "Blocks":
        """Of 8-bit codes of either sign, in four bits where those hold them."""
        zeros = np.broadcast_to(zero_points, scales.shape).astype(np.float32)
        low, high = int(codes.min(initial=0)), int(codes.max(initial=0))
        is_narrow = block % 2 == 0 and (-8 <= low <= high < 8 if low < 0 else high < 16)
        bits = 4 if is_narrow else 8
        offset = 2 ** (bits - 1) * (low < 0)
        is_usual = (zeros + offset == 2 ** (bits - 1)).all()
        unsigned = codes.astype(np.uint8) + np.uint8(offset)
        return Blocks(unsigned, scales, None if is_usual else zeros + offset, axis, block, bits)

    def emit(self, b: Builder) -> Value:
        lines, length = np.moveaxis(self.codes, self.axis, 0), self.codes.shape[self.axis]
        whole = np.pad(lines, [(0, -length % self.block)] + [(0, 0)] * (lines.ndim - 1))
        count = 8 // self.bits
        fields = (whole[at::count] << at * self.bits for at in range(count))
        packed = np.moveaxis(functools.reduce(np.bitwise_or, fields), 0, self.axis)
        op = ops.DequantizeBlocks(
            b.constant(packed, np.uint8),
            b.constant(self.scales, np.float32),
            None if self.zero_points is None else b.constant(self.zero_points, np.float32),
            axis=self.axis,
            length=length,
            block=self.block,
            bits=self.bits,
        )
        return b.emit(op)


def block_for(depth: int, usual: int) -> int:
    """The nearest to `usual` that a kernel takes. One that divides the depth spares it a copy."""
    choices = range(8, 2 * usual + 1, 8)
    dividing = (n for n in choices if depth % n == 0 and 2 * n >= min(usual, depth))
    return min(dividing, key=lambda n: abs(n - usual), default=min(usual, -(-depth // 8) * 8))
