"""The parts of the GPUs' back end, put together."""

from collections.abc import Container

from netkiln.dialect import Program
from netkiln.pipelines.emit.kernel import Executable
from netkiln.pipelines.formulas import formula_of
from netkiln.pipelines.gpu import launch
from netkiln.pipelines.gpu.builder import GpuBuilder
from netkiln.pipelines.gpu.selection import call_map, prepare
from netkiln.pipelines.targets import Precision, Target


class GpuBackEnd(GpuBuilder):
    """The kernels named in `misaligned` load and store one element at a time."""

    prepare = prepare
    formula_of = staticmethod(formula_of)
    call_map = call_map

    def __init__(
        self, program: Program, target: Target, precision: Precision, misaligned: Container[str]
    ) -> None:
        super().__init__(program, target, precision)
        self._misaligned = misaligned

    def define(self, executable: Executable, symbol: str) -> None:
        launch.define(
            executable, symbol, self.target.device, is_aligned=symbol not in self._misaligned
        )
