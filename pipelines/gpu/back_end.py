"""The GPUs' back end."""

from netkiln.dialect import Op, Program, ops
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import operations
from netkiln.pipelines.emit.epilogue import Formula
from netkiln.pipelines.emit.kernel import Executable
from netkiln.pipelines.formulas import formula_of
from netkiln.pipelines.fusion.back_end import BackEnd
from netkiln.pipelines.fusion.selection import Selection
from netkiln.pipelines.gpu import launch
from netkiln.pipelines.options import Options
from netkiln.support import possibly, require
from netkiln.support.sizes import typical

_MOST_BYTES = 2**31 - 1  # of a tensor, so that its offsets fit 32 bits


class GpuBackEnd(BackEnd):
    selection = Selection()

    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(program)
        assert options.target.gpu is not None
        self.options, self.gpu = options, options.target.gpu

    def formula_of(self, op: ops.Elementwise) -> Formula:
        return formula_of(op)

    def define(self, executable: Executable, symbol: str) -> None:
        is_aligned = symbol not in self.options.misaligned
        launch.define(executable, symbol, self.options.target.device, is_aligned=is_aligned)

    def has_kernel(self, op: Op) -> bool:
        specs = *op.infer_all(), *(x.spec for x in op.operands.values())
        return super().has_kernel(op) and all(
            possibly(spec.nbytes <= _MOST_BYTES) for spec in specs
        )


selects = GpuBackEnd.selection.selects


def limit_tensors(program: Program) -> None:
    """Has each run check what `has_kernel` cannot: that no tensor in symbols is too large."""
    for function in program.functions:
        values = *function.arguments, *(x for op in operations(function) for x in op.results)
        sizes = {spec_of(x.type).nbytes for x in values if not x.type.has_static_shape}
        with program.requiring(function.sym_name.value):
            for size in sorted(sizes, key=lambda size: (-typical(size), str(size))):
                require(size <= _MOST_BYTES, "that is the most bytes that a GPU's tensor can have")
