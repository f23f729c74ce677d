"""The table of element types.

Code asks this table about a type, and not NumPy, to which bfloat16 and int4 are opaque bytes.
"""

from enum import Flag, auto
from typing import Any, Final, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Kind(Flag):
    BOOLEAN, SIGNED, UNSIGNED, FLOAT = auto(), auto(), auto(), auto()
    INTEGER = SIGNED | UNSIGNED
    NUMBER = INTEGER | FLOAT
    BITS = INTEGER | BOOLEAN
    ANY = NUMBER | BOOLEAN


class ElementType(NamedTuple):
    mlir: str
    numpy: DTypeLike
    kind: Kind
    bits: int
    accumulator: str  # the type in which a sum of these is kept
    in_tensors: bool = True  # the others occur only in files and within kernels


_TABLE = (
    ElementType("i1", np.bool_, Kind.BOOLEAN, 1, "i1"),
    ElementType("bf16", ml_dtypes.bfloat16, Kind.FLOAT, 16, "f32"),
    ElementType("f16", np.float16, Kind.FLOAT, 16, "f32"),
    ElementType("f32", np.float32, Kind.FLOAT, 32, "f32"),
    ElementType("f64", np.float64, Kind.FLOAT, 64, "f64"),
    ElementType("i4", ml_dtypes.int4, Kind.SIGNED, 4, "i4", in_tensors=False),
    ElementType("ui4", ml_dtypes.uint4, Kind.UNSIGNED, 4, "ui4", in_tensors=False),
    *(ElementType(f"i{n}", f"int{n}", Kind.SIGNED, n, f"i{n}") for n in (8, 16, 32, 64)),
    *(ElementType(f"ui{n}", f"uint{n}", Kind.UNSIGNED, n, f"ui{n}") for n in (8, 16, 32, 64)),
)
ELEMENT_TYPES: Final[dict[DType, ElementType]] = {np.dtype(row.numpy): row for row in _TABLE}
ALL_DTYPES: Final = {row.mlir: dtype for dtype, row in ELEMENT_TYPES.items()}
DTYPES: Final = {name: t for name, t in ALL_DTYPES.items() if ELEMENT_TYPES[t].in_tensors}
BFLOAT16: Final = DTYPES["bf16"]


def kind_of(dtype: DType) -> Kind:
    """No kind at all for what a user's array may hold besides, such as strings."""
    row = ELEMENT_TYPES.get(dtype if dtype.isnative else dtype.newbyteorder())
    return row.kind if row else Kind(0)


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) is Kind.FLOAT


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return is_float(dtype) and dtype.itemsize == 2


def is_integer(dtype: DType) -> bool:
    return kind_of(dtype) in (Kind.SIGNED, Kind.UNSIGNED)


def bits_of(dtype: DType) -> int:
    return ELEMENT_TYPES[dtype].bits


def float_info(dtype: DType) -> "np.finfo[Any]":
    """As `np.finfo`, which does not know bfloat16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def promote_types(first: DTypeLike, second: DTypeLike) -> DType:
    """As `np.promote_types`. With any other type, bfloat16 counts as float32."""
    pair = np.dtype(first), np.dtype(second)
    if pair[0] == pair[1]:
        return pair[0]
    return np.promote_types(*(DTYPES["f32"] if dtype == BFLOAT16 else dtype for dtype in pair))


def buffer_of(array: Array) -> Array:
    """Laid out in order. Python's buffers have no format for bfloat16, which becomes its bits."""
    laid_out = np.asarray(array, order="C")
    return laid_out.view(np.int16) if array.dtype == BFLOAT16 else laid_out


def accumulator_dtype(dtype: DType) -> DType:
    return ALL_DTYPES[ELEMENT_TYPES[dtype].accumulator]


def signed_dtype(dtype: DType) -> DType:
    """The signed integer of the same width."""
    return ALL_DTYPES[f"i{bits_of(dtype)}"]


def widest_dtype(dtype: DType) -> DType:
    """The 64-bit number of the same kind."""
    return ALL_DTYPES[{Kind.FLOAT: "f64", Kind.UNSIGNED: "ui64"}.get(kind_of(dtype), "i64")]
