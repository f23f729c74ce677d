"""ONNX Runtime's weights of a few bits, with a scale for each block."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.onnx.registry import handles
from netkiln.support import is_float, require


def _decoded(
    b: Builder,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    length: int,
    bits: int,
    block: int,
) -> Value:
    """Along the last axis, there is a scale and a zero point for each block of codes."""
    require(bits in (2, 4, 8), f"codes of {bits} bits are not supported")
    axis, blocks = packed.rank - 1, scales.shape[-1]
    if zeros is not None and not is_float(zeros.dtype):  # packed too, as one block of plain numbers
        one = b.full((*zeros.shape[:-1], 1), 1, np.float32)
        sizes = {"length": blocks, "block": zeros.shape[-1] * 8 // bits}
        zeros = b.emit(ops.DequantizeBlocks(zeros, one, one * 0, axis=axis, bits=bits, **sizes))
        zeros = zeros if (known := b.computed(zeros)) is None else b.constant(known)
    op = ops.DequantizeBlocks(
        b.pad_axis(packed, -1, 0, max(blocks * block * bits // 8 - packed.shape[-1], 0)),
        b.cast(scales, np.float32),
        None if zeros is None else b.cast(zeros, np.float32),
        axis=axis,
        length=length,
        block=block,
        bits=bits,
    )
    return b.emit(op)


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
    packed, scales = (b.reshape(rows, (N, -1)) for rows in (packed, scales))
    zeros = None if zeros is None else b.reshape(zeros, (N, -1))
    weight = _decoded(b, packed, scales, zeros, K, bits, block_size)
    return c.with_bias(b, c.linear(b, x, weight), bias, -1)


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
    length = table.shape[-1] * 8 // max(bits, 1)
    y = _decoded(b, b.gather(table, rows), b.gather(scales, rows), zeros, length, bits, block_size)
    return b.cast(y, scales.dtype)
