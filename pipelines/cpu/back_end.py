"""The CPU's back end."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from netkiln.dialect import Program, ops
from netkiln.dialect.bindings import ir
from netkiln.pipelines.cpu import launch
from netkiln.pipelines.cpu.functions import vector_formula
from netkiln.pipelines.emit.epilogue import Formula
from netkiln.pipelines.emit.kernel import Executable
from netkiln.pipelines.fusion.back_end import STORED_DTYPES, BackEnd
from netkiln.pipelines.fusion.selection import Selection
from netkiln.pipelines.options import Options
from netkiln.support.dtypes import DTYPES

T = TypeVar("T")


class CpuBackEnd(BackEnd):
    selection = Selection()
    stored_dtypes = STORED_DTYPES | {DTYPES["f16"], DTYPES["bf16"]}
    writes_at_any_offset = True

    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(program)
        assert options.target.vectors is not None
        self.options, self.vectors = options, options.target.vectors
        self._choices: dict[Hashable, Any] = {}

    def formula_of(self, op: ops.Elementwise) -> Formula:
        return vector_formula(op)

    def define(self, executable: Executable, symbol: str) -> None:
        launch.define(executable, symbol, self.options.target.architecture)

    def once_per_node(self, key: Hashable, choose: Callable[[], T]) -> T:
        """A node's weights are packed alike in every entry point, so that they are stored once."""
        if not isinstance(ir.Location.current, ir.NameLoc):
            return choose()
        if (key := (str(ir.Location.current), key)) not in self._choices:
            self._choices[key] = choose()
        chosen: T = self._choices[key]
        return chosen


selects = CpuBackEnd.selection.selects
