"""Weights of a few bits, with a scale for each block of them."""

from dataclasses import field

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import check_axis, common_dtype, common_shape, with_size
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, is_fixed, require


class DequantizeBlocks(Op):
    """`(code - zero_point) * scale` in float32, for `length` codes along an axis.

    Each byte of `codes` holds unsigned ones of 2, 4 or 8 `bits`, lowest first. A run of `block`
    codes shares a scale and a zero point, which is `2**(bits - 1)` unless it is given. The last
    block is stored whole.
    """

    codes: Value
    scales: Value
    zero_points: Value | None = None
    axis: int = field(kw_only=True)
    length: int = field(kw_only=True)
    block: int = field(kw_only=True)
    bits: int = field(kw_only=True)

    @property
    def whole_length(self) -> int:
        return self.scales.shape[self.axis] * self.block

    def infer(self) -> TensorSpec:
        (codes, *parameters), axis = self.operands.values(), self.axis
        check_axis(axis, codes.rank)
        require(self.bits in (2, 4, 8), f"codes of {self.bits} bits are not supported")
        require(codes.dtype == np.uint8, f"expected packed bytes, not {codes}")
        require(common_dtype(*parameters) == np.float32, f"expected float32, not {self.scales}")
        require(
            is_fixed(self.length, codes.shape[axis]), "the length of the blocks' axis must be fixed"
        )
        require(self.block > 0 and self.block * self.bits % 8 == 0, "a block must be whole bytes")
        blocks = -(-self.length // self.block)
        problem = f"{codes} and {self.scales} are no {self.length} codes in blocks of {self.block}"
        require(codes.shape[axis] * 8 == blocks * self.block * self.bits, problem)
        for parameter in parameters:
            common_shape(parameter.shape, with_size(codes.shape, axis, blocks), problem)
        return TensorSpec(with_size(codes.shape, axis, self.length), np.float32)

    def evaluate(self, codes: Array, scales: Array, zero_points: Array | None = None) -> Array:
        axis, shifts = self.axis, np.arange(0, 8, self.bits, dtype=np.uint8)
        fields = np.stack([codes >> shift & 2**self.bits - 1 for shift in shifts], axis + 1)
        blocks = fields.reshape(with_size(codes.shape, axis, scales.shape[axis], self.block))
        zeros = (
            2 ** (self.bits - 1) if zero_points is None else np.expand_dims(zero_points, axis + 1)
        )
        weights = (blocks.astype(np.float32) - zeros) * np.expand_dims(scales, axis + 1)
        whole = weights.reshape(with_size(codes.shape, axis, self.whole_length))
        return np.split(whole, [self.length], axis)[0]
