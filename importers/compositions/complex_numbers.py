"""Complex tensors, as a tensor for each part."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions.shapes import pick
from netkiln.support import Array, Shape, require


@dataclass(frozen=True)
class Complex:
    """An imaginary part of None is zero, and costs no arithmetic."""

    real: Value
    imag: Value | None = None

    @classmethod
    def constant(cls, b: Builder, array: Array, dtype: DTypeLike) -> Self:
        return cls(b.constant(array.real.copy(), dtype), b.constant(array.imag.copy(), dtype))

    @classmethod
    def from_pairs(cls, b: Builder, x: Value) -> Self:
        """The last axis has the real part, and perhaps the imaginary one."""
        require(x.rank and x.shape[-1] in (1, 2), f"the last axis of {x} must have 1 or 2 parts")
        return cls(*(pick(b, x, x.rank - 1, at) for at in range(x.shape[-1])))

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def parts(self) -> tuple[Value, Value]:
        """Both, in one shape."""
        b, real = self.real.builder, self.real
        return real, b.broadcast(
            b.constant(0, real.dtype) if self.imag is None else self.imag, real.shape
        )

    def as_pairs(self) -> Value:
        return self.real.builder.stack(self.parts, -1)

    def map(self, linear: Callable[[Value], Value]) -> "Complex":
        return Complex(linear(self.real), None if self.imag is None else linear(self.imag))

    def conjugate(self) -> "Complex":
        return self if self.imag is None else Complex(self.real, -self.imag)

    def times(
        self, other: "Complex", by: Callable[[Value, Value], Value] = Value.__mul__
    ) -> "Complex":
        """`by` is any product that is linear in both operands, such as that of matrices."""
        if other.imag is None:
            return self.map(lambda part: by(part, other.real))
        if self.imag is None:
            return other.map(lambda part: by(self.real, part))
        return Complex(
            by(self.real, other.real) - by(self.imag, other.imag),
            by(self.real, other.imag) + by(self.imag, other.real),
        )

    def magnitude(self) -> Value:
        """Without the squares, which would overflow or vanish."""
        b = self.real.builder
        x, y = map(b.abs, self.parts)
        larger, ratio = b.maximum(x, y), b.minimum(x, y) / b.maximum(x, y)
        is_plain = (larger > 0) & (larger < math.inf)
        return b.select(is_plain, larger * b.sqrt(1 + ratio * ratio), larger)


def roots_of_unity(powers: Array, order: int) -> Array:
    """`exp(2 pi i powers / order)`, exact on the axes, so that a real result has no other part."""
    roots = np.exp(2j * np.pi * (powers % order) / order)
    return np.asarray(np.where(4 * powers % order == 0, np.round(roots) + 0, roots))
