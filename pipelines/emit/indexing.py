"""Arithmetic on positions, which may be known at compile time or not."""

from collections.abc import Sequence

from netkiln.pipelines.emit.register import I64, Index, Register, index
from netkiln.support import Shape
from netkiln.support.dtypes import widest_dtype


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def ravel(subscripts: Sequence[Index], shape: Shape) -> Index:
    offset: Index = 0
    for subscript, size in zip(subscripts, shape, strict=True):
        offset = offset * size + subscript
    return offset


def unravel(offset: Index, shape: Shape) -> list[Index]:
    subscripts: list[Index] = []
    for size in reversed(shape[1:]):
        subscripts.append(0 if size == 1 else offset % size)
        offset //= size
    return [0 if shape[0] == 1 else offset, *reversed(subscripts)]


def is_within(position: Index, extent: int) -> Register:
    return (index(position) >= 0) & (index(position) < extent)


def within(position: Register, last: int) -> Register:
    """An index from 0 to `last`. IREE does not check reads."""
    wide = position.convert(widest_dtype(position.dtype or I64))
    return wide.maximum(0).minimum(last).convert(I64).convert(None)
