"""What the choice of a GPU kernel depends on."""

from netkiln.dialect import Op, Program
from netkiln.pipelines.fusion.builder import KernelBuilder
from netkiln.pipelines.fusion.selection import Selection
from netkiln.pipelines.targets import Precision, Target

_MOST_BYTES = 2**31 - 1  # of a tensor, so that its offsets fit 32 bits


class GpuBuilder(KernelBuilder):
    selection = Selection()

    def __init__(self, program: Program, target: Target, precision: Precision) -> None:
        super().__init__(program)
        assert target.gpu is not None
        self.target, self.gpu, self.precision = target, target.gpu, precision

    def has_kernel(self, op: Op) -> bool:
        specs = op.infer(), *(x.spec for x in op.operands.values())
        return super().has_kernel(op) and all(spec.nbytes <= _MOST_BYTES for spec in specs)


selects = GpuBuilder.selection.selects
