"""Embedding tables, which stay as they are stored. Only the rows that are looked up get decoded."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions.formulas import total
from netkiln.support import require

Decoder: TypeAlias = Callable[[Builder, Value], Value]


def float_rows(b: Builder, rows: Value) -> Value:
    return b.cast(rows, np.float32) if rows.dtype == np.float16 else rows


def fused_8bit_rows(b: Builder, rows: Value) -> Value:
    """A byte per value, then a float32 scale and bias."""
    codes, scale, bias = _split(b, rows, np.float32)
    return b.cast(codes, np.float32) * scale + bias


def fused_4bit_rows(b: Builder, rows: Value) -> Value:
    """Two values per byte, low nibble first, then a float16 scale and bias."""
    packed, scale, bias = _split(b, rows, np.float16)
    nibbles = b.rem(b.unsqueeze(packed, -1) / np.array([1, 16]), 16)
    codes = b.reshape(nibbles, (*packed.shape[:-1], 2 * packed.shape[-1]))
    return b.cast(codes, np.float32) * scale + bias


def _split(b: Builder, rows: Value, dtype: DTypeLike) -> tuple[Value, Value, Value]:
    width = np.dtype(dtype).itemsize
    usable = rows.dtype == np.uint8 and rows.rank and rows.shape[-1] > 2 * width
    require(usable, f"a fused table has rows of more than {2 * width} bytes, unlike {rows}")
    end = rows.shape[-1] - 2 * width

    def number_at(offset: int) -> Value:
        bytes = (b.slice(rows, -1, offset + at, offset + at + 1) for at in range(width))
        bits = total(b.cast(byte, f"u{width}") * 256**at for at, byte in enumerate(bytes))
        return b.cast(b.bitcast(bits, dtype), np.float32)

    return b.slice(rows, -1, 0, end), number_at(end), number_at(end + width)
