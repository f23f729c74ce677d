"""What a name in a graph can stand for, besides a tensor, and what a graph attribute is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.support import DType, TensorSpec, is_fixed, require
from netkiln.support.limits import unrolled


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known. Its tensors may differ in shape."""

    items: tuple[Value, ...]
    dtype: DType

    def stacked(self, b: Builder) -> Value:
        require(self.items, "the sequence is empty")
        shapes = {x.shape for x in self.items}
        are_alike = len(shapes) == 1 or not all(is_fixed(*shape) for shape in shapes)
        require(are_alike, "a sequence that a run indexes or changes needs tensors of one shape")
        return b.stack(self.items, 0)


@dataclass(frozen=True)
class Stacked:
    """A sequence of tensors of one shape, along a first axis."""

    rows: Value

    def stacked(self, b: Builder) -> Value:
        return self.rows

    @property
    def spec(self) -> TensorSpec:
        return self.rows.spec


@dataclass(frozen=True)
class Absent:
    """An optional value that is empty. One that is not stands for itself."""


@dataclass(frozen=True, repr=False)
class Nibbles:
    """A stored tensor of 4-bit integers, which can only be decoded."""

    widened: Value

    def __repr__(self) -> str:
        return "a 4-bit tensor, which only DequantizeLinear takes"


Tensors: TypeAlias = Listed | Stacked
Datum: TypeAlias = Value | Listed | Stacked | Absent | Nibbles


def listed(b: Builder, sequence: Tensors) -> list[Value]:
    if isinstance(sequence, Listed):
        return list(sequence.items)
    rows = sequence.rows
    return [b.reshape(b.slice(rows, 0, n, n + 1), rows.shape[1:]) for n in unrolled(rows.shape[0])]


@dataclass(frozen=True)
class Subgraph:
    """Emits the graph's nodes, each time that it is called with its inputs."""

    call: Callable[[Sequence[Datum]], list[Datum]]
    file_bytes: int

    def __call__(self, *inputs: Datum) -> list[Datum]:
        return self.call(inputs)
