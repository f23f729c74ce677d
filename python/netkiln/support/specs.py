"""What a tensor is, without its contents."""

import enum
import math
import operator
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netkiln.support.dtypes import DTYPES, ELEMENT_TYPES, Array, DType
from netkiln.support.errors import NetkilnError, require

Shape: TypeAlias = tuple[int, ...]


class Seeded(enum.Enum):
    """Stands in for a weights file: draw the weights from a fixed seed."""

    SEEDED = enum.auto()


SEEDED: Final = Seeded.SEEDED


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and element type of a tensor."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[int], dtype: DTypeLike = np.float32) -> None:
        try:
            if isinstance(shape, str | bytes | Mapping | Set):
                raise TypeError
            sizes = tuple(operator.index(size) for size in shape)
            element = np.dtype(dtype).newbyteorder("=")
        except (TypeError, ValueError, SyntaxError) as error:
            raise NetkilnError(f"{shape!r} and {dtype!r} are not a shape and a type") from error
        require(all(size >= 0 for size in sizes), f"the shape {sizes} has a negative size")
        if element not in ELEMENT_TYPES or not ELEMENT_TYPES[element].in_tensors:
            raise NetkilnError(f"tensors of {element} are not supported")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", element)

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), ELEMENT_TYPES[self.dtype].mlir])

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, {self.dtype.name!r})"

    @classmethod
    def of(cls, array: Array | np.generic) -> Self:
        return cls(array.shape, array.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def parse_spec(text: str) -> TensorSpec | Shape:
    """Reads `1x3x8x8xf32`, or `1x3x8x8`, which leaves the type open."""
    *sizes, last = text.split("x")
    dtype = (DTYPES | {dtype.name: dtype for dtype in DTYPES.values()}).get(last)
    if dtype is None:
        sizes.append(last)
    if not all(re.fullmatch("[0-9]+", size) for size in sizes):
        raise NetkilnError(
            f"{text!r} is not a shape such as 1x3x224x224 or 1x128xi64; "
            f"the types are {', '.join(DTYPES)}"
        )
    shape = tuple(map(int, sizes))
    return shape if dtype is None else TensorSpec(shape, dtype)
