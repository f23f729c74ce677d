"""PyTorch's complex tensors, as a real tensor for each part."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions.complex_numbers import Complex


@dataclass(frozen=True, eq=False)
class ComplexTensor:
    """It is no `Tensor`, so only the overloads that name it take one."""

    real: Tensor
    imag: Tensor

    def __repr__(self) -> str:
        return f"complex {self.real}"

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.real, self.imag))

    @classmethod
    def of(cls, z: Complex) -> Self:
        return cls(*(Tensor(part, has_known_strides=False) for part in z.parts))

    @property
    def value(self) -> Complex:
        return Complex(self.real.value, self.imag.value)
