"""What a tensor is, without its contents."""

import enum
import math
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netkiln.support import is_fixed
from netkiln.support.dtypes import DTYPES, ELEMENT_TYPES, Array, DType
from netkiln.support.errors import NetkilnError
from netkiln.support.sizes import as_size, evaluated, name_of, symbol

Shape: TypeAlias = tuple[int, ...]

ALIGNMENT = 64  # in bytes, which IREE's code assumes of every tensor


class Seeded(enum.Enum):
    """Stands in for a weights file: draw the weights from a fixed seed."""

    SEEDED = enum.auto()


SEEDED: Final = Seeded.SEEDED


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and element type of a tensor. A string in the shape is a symbol."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[int | str], dtype: DTypeLike = np.float32) -> None:
        try:
            if isinstance(shape, str | bytes | Mapping | Set):
                raise TypeError
            sizes = tuple(symbol(n) if isinstance(n, str) and n else as_size(n) for n in shape)
            element = np.dtype(dtype).newbyteorder("=")
        except (TypeError, ValueError, SyntaxError) as error:
            raise NetkilnError(f"{shape!r} and {dtype!r} are not a shape and a type") from error
        if not all(size >= 0 for size in sizes if is_fixed(size)):
            raise NetkilnError(f"the shape {sizes} has a negative size")
        if element not in ELEMENT_TYPES or not ELEMENT_TYPES[element].in_tensors:
            raise NetkilnError(f"tensors of {element} are not supported")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", element)

    def __str__(self) -> str:
        sizes = (str(n) if is_fixed(n) else f"[{name_of(n) or n}]" for n in self.shape)
        return "x".join([*sizes, ELEMENT_TYPES[self.dtype].mlir])

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, {self.dtype.name!r})"

    @classmethod
    def of(cls, array: Array | np.generic) -> Self:
        return cls(array.shape, array.dtype)

    @cached_property
    def has_symbols(self) -> bool:
        return not is_fixed(*self.shape)

    def at(self, values: Mapping[str, int]) -> Self:
        """With these values for its symbols."""
        return type(self)([evaluated(size, values) for size in self.shape], self.dtype)

    def empty(self) -> Array:
        """An uninitialized array, aligned so that a session on a CPU need not copy it."""
        if self.has_symbols:
            raise NetkilnError(f"{self} has symbols; give their values first, with `at`")
        memory = np.empty(self.nbytes + ALIGNMENT, np.uint8)
        return np.ndarray(self.shape, self.dtype, memory, -memory.ctypes.data % ALIGNMENT)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


_SIZE = r"[0-9]+|\[[^][]+\]|(?![a-z]{1,5}(?:4|8|16|32|64)\b)[^\W\dx][^\Wx]*"


def parse_spec(text: str) -> TensorSpec | Shape:
    """Reads `1x3x8x8xf32`, or `1x3x8x8`, which leaves the type open.

    A word is a symbol. It needs brackets if it has an x or looks like a type: `batchx[max_len]`.
    """
    *sizes, last = re.split(r"x(?![^[]*\])", text)
    dtype = (DTYPES | {dtype.name: dtype for dtype in DTYPES.values()}).get(last)
    if dtype is None:
        sizes.append(last)
    if not all(re.fullmatch(_SIZE, size) for size in sizes):
        raise NetkilnError(
            f"{text!r} is not a shape such as 1x3x224x224, 1x128xi64 or [batch]x20; "
            f"the types are {', '.join(DTYPES)}"
        )
    shape = tuple(int(size) if size.isdecimal() else symbol(size.strip("[]")) for size in sizes)
    return shape if dtype is None else TensorSpec(shape, dtype)
