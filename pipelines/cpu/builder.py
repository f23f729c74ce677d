"""What the choice of a CPU kernel depends on."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.pipelines.fusion.builder import KernelBuilder
from netkiln.pipelines.fusion.selection import Selection
from netkiln.pipelines.targets import VectorUnit

T = TypeVar("T")


class CpuBuilder(KernelBuilder):
    selection = Selection()

    def __init__(self, program: Program, vectors: VectorUnit, *, winograd: bool) -> None:
        super().__init__(program)
        self.vectors, self.allows_winograd = vectors, winograd
        self._choices: dict[Hashable, Any] = {}

    def once_per_node(self, key: Hashable, choose: Callable[[], T]) -> T:
        """A node's weights are packed alike in every entry point, so that they are stored once."""
        if not isinstance(ir.Location.current, ir.NameLoc):
            return choose()
        if (key := (str(ir.Location.current), key)) not in self._choices:
            self._choices[key] = choose()
        chosen: T = self._choices[key]
        return chosen


selects = CpuBuilder.selection.selects
