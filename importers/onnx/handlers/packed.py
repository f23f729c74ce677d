"""ONNX Runtime's weights of a few bits, with a scale for each block."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import with_size
from netkiln.importers import compositions as c
from netkiln.importers.onnx.registry import handles
from netkiln.support import is_float, require


def _unpacked(b: Builder, packed: Value, axis: int, bits: int) -> Value:
    """The codes of each byte as floats, lowest bits first, along a new axis after `axis`.

    These ops grow their operand too much to be folded, so stored codes stay packed.
    """
    require(packed.dtype == np.uint8, f"expected packed bytes, not {packed}")
    wide = b.cast(b.unsqueeze(packed, axis + 1), np.int32)
    units = b.along(b.constant(2 ** np.arange(0, 8, bits), np.int32), axis + 1, wide.rank)
    return b.cast(wide & units * (2**bits - 1), np.float32) * (1 / b.cast(units, np.float32))


def _decoded(
    b: Builder, packed: Value, scales: Value, zeros: Value | None, axis: int, bits: int, block: int
) -> Value:
    """Along the axis, there is a scale and a zero point for each block of codes."""
    require(bits in (2, 4, 8), f"codes of {bits} bits are not supported")
    blocks, stride, length = scales.shape[axis], block * bits // 8, packed.shape[axis]
    fits = stride > 0 and blocks == math.ceil(length / stride)
    require(fits, f"{scales} are not the scales of {packed} in blocks of {block}")

    def resized(x: Value, *sizes: int) -> Value:
        return b.reshape(x, with_size(packed.shape, axis, *sizes))

    def per_block(x: Value) -> Value:
        return resized(b.cast(x, np.float32), blocks, 1, 1)

    if zeros is not None and not is_float(zeros.dtype):
        listed = resized(_unpacked(b, zeros, axis, bits), zeros.shape[axis] * 8 // bits)
        zeros = b.slice(listed, axis, 0, blocks)
    whole = resized(b.pad_axis(packed, axis, 0, blocks * stride - length), blocks, stride)
    codes = _unpacked(b, whole, axis + 1, bits)
    y = (codes - (2 ** (bits - 1) if zeros is None else per_block(zeros))) * per_block(scales)
    return b.slice(resized(y, blocks * block), axis, 0, length * 8 // bits)


@handles("com.microsoft.MatMulNBits")
def matmul(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """The input stays in floats, which every `accuracy_level` allows."""
    require(groups is None, "g_idx is not supported")
    require(not weight_prepacked, "weights that are prepacked for CUDA are not supported")

    def columns(rows: Value) -> Value:
        """Folded, so that each run decodes in the order in which the product reads."""
        return b.move_axis(b.reshape(rows, (N, -1)), 0, 1)

    zeros = None if zeros is None else columns(zeros)
    weight = _decoded(b, columns(packed), columns(scales), zeros, 0, bits, block_size)
    return c.with_bias(b, c.matmul(b, x, b.slice(weight, 0, 0, K)), bias, -1)


@handles("com.microsoft.GatherBlockQuantized", widens_halves=False)
def gather(
    b: Builder,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are looked up get decoded."""
    is_by_rows = table.rank > 1 and gather_axis == 0 and quantize_axis in (-1, table.rank - 1)
    require(is_by_rows, "it must look up along the first axis, and have blocks along the last")
    rows = c.checked_indices(b, indices, table.shape[0])
    zeros = None if zeros is None else b.gather(zeros, rows)
    packed = b.gather(table, rows)
    y = _decoded(b, packed, b.gather(scales, rows), zeros, packed.rank - 1, bits, block_size)
    return b.cast(y, scales.dtype)
