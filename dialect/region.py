"""The body of an op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from netkiln.dialect.bindings import ir
from netkiln.dialect.value import Value
from netkiln.dialect.walking import terminator_of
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

    @property
    def results(self) -> list[Value]:
        return [Value(x, self.builder) for x in terminator_of(self.block).operands]

    @property
    def argument_specs(self) -> list[TensorSpec]:
        return [Value(x, self.builder).spec for x in self.block.arguments]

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
