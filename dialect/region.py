"""The body of an op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from netkiln.dialect.bindings import ir
from netkiln.dialect.types import tensor_type
from netkiln.dialect.value import Value
from netkiln.dialect.walking import UNCLAIMED, YIELD, terminator_of
from netkiln.support import TensorSpec

if TYPE_CHECKING:
    from netkiln.dialect.builder import Builder


@dataclass(frozen=True)
class Region:
    """One block that ends in `kiln.yield`. Its ops may read any value from around it.

    Emitting an op moves its regions into it, and so does not copy them.
    """

    block: ir.Block
    builder: Builder

    @classmethod
    def new(cls, builder: Builder, *arguments: TensorSpec) -> Self:
        """An empty one. Until an op takes it, it is dead code at the insertion point."""
        holder = ir.Operation.create(UNCLAIMED, regions=1)
        return cls(holder.regions[0].blocks.append(*map(tensor_type, arguments)), builder)

    def finish(self, results: Sequence[Value]) -> None:
        operands = [result.handle for result in results]
        ir.Operation.create(YIELD, operands=operands, ip=ir.InsertionPoint(self.block))

    @property
    def arguments(self) -> list[Value]:
        return [Value(x, self.builder) for x in self.block.arguments]

    @property
    def results(self) -> list[Value]:
        return [Value(x, self.builder) for x in terminator_of(self.block).operands]

    @property
    def argument_specs(self) -> list[TensorSpec]:
        return [argument.spec for argument in self.arguments]

    @property
    def result_specs(self) -> list[TensorSpec]:
        return [result.spec for result in self.results]

    def inline(self, arguments: Sequence[Value] = ()) -> list[Value]:
        """Moves its ops to the insertion point, and gives its results."""
        for parameter, argument in zip(self.block.arguments, arguments, strict=True):
            parameter.replace_all_uses_with(argument.handle)
        for operation in list(self.block)[:-1]:
            ir.InsertionPoint.current.insert(operation.detach_from_parent())
        return self.results
