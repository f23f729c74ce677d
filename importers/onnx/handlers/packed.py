"""ONNX Runtime's weights of a few bits, with a scale for each block."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.registry import handles
from netkiln.support import is_float, require


def _unpacked(b: Builder, packed: Value, bits: int) -> Value:
    """The codes in each row of bytes, lowest bits first, as floats.

    These ops grow their operand too much to be folded, so stored codes stay packed.
    """
    require(bits in (2, 4, 8), f"codes of {bits} bits are not supported")
    require(packed.dtype == np.uint8, f"expected packed bytes, not {packed}")
    units = 2 ** np.arange(0, 8, bits)
    fields = b.cast(b.unsqueeze(packed, -1), np.int32) & units * (2**bits - 1)
    codes = b.cast(fields, np.float32) * (1 / units)
    return b.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * len(units)))


def _decoded(
    b: Builder, packed: Value, scales: Value, zeros: Value | None, bits: int, block_size: int
) -> Value:
    """Along the last axis, there is a scale and a zero point for each block of codes."""
    codes, blocks = _unpacked(b, packed, bits), scales.shape[-1]
    width = codes.shape[-1]
    fits = block_size > 0 and blocks == math.ceil(width / block_size)
    require(fits, f"{scales} are not the scales of {packed} in blocks of {block_size}")
    if zeros is None:
        zeros = b.constant([2 ** (bits - 1)], np.float32)
    elif not is_float(zeros.dtype):
        zeros = b.slice(_unpacked(b, zeros, bits), -1, 0, blocks)
    zeros, scales = (b.cast(b.unsqueeze(x, -1), np.float32) for x in (zeros, scales))
    whole = b.pad_axis(codes, -1, 0, blocks * block_size - width)
    y = (b.reshape(whole, (*codes.shape[:-1], blocks, block_size)) - zeros) * scales
    return b.slice(b.reshape(y, whole.shape), -1, 0, width)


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
    packed, scales = b.reshape(packed, (N, -1)), b.reshape(scales, (N, -1))
    zeros = None if zeros is None else b.reshape(zeros, (N, -1))
    weight = b.slice(_decoded(b, packed, scales, zeros, bits, block_size), 1, 0, K)
    return c.linear(b, x, weight, bias)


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
    y = _decoded(b, b.gather(table, rows), b.gather(scales, rows), zeros, bits, block_size)
    return b.cast(y, scales.dtype)
