"""The parts of the CPU's back end, put together."""

from netkiln.dialect import Program
from netkiln.pipelines.cpu import launch
from netkiln.pipelines.cpu.builder import CpuBuilder
from netkiln.pipelines.cpu.functions import vector_formula
from netkiln.pipelines.cpu.selection import call_fused, call_map, fuses_into, prepare
from netkiln.pipelines.emit.kernel import Executable
from netkiln.pipelines.targets import VectorUnit


class CpuBackEnd(CpuBuilder):
    prepare = prepare
    formula_of = staticmethod(vector_formula)
    call_map = call_map
    fuses_into = fuses_into
    call_fused = call_fused

    def __init__(
        self, program: Program, vectors: VectorUnit, architecture: str, *, winograd: bool
    ) -> None:
        super().__init__(program, vectors, winograd=winograd)
        self._architecture = architecture

    def define(self, executable: Executable, symbol: str) -> None:
        launch.define(executable, symbol, self._architecture)
