"""Correctly rounded division."""

import numpy as np

from netkiln._mlir import ir, math
from netkiln.dialect import Program
from netkiln.pipelines.scalar import F32, Scalar, where


def refine_divisions(program: Program) -> None:
    """Vulkan's quotient may be 2.5 ulp off, which would move a code that lies near a tie."""
    divisions: list[ir.Operation] = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "arith.divf" and isinstance(operation.result.type, ir.F32Type):
            divisions.append(operation)
        return ir.WalkResult.ADVANCE

    program.module.operation.walk(visit)
    with program.editing():
        for division in divisions:
            with ir.InsertionPoint(division), division.location:
                quotient = _refined_quotient(*(Scalar(x, F32) for x in division.operands))
            division.result.replace_all_uses_with(quotient.handle)
            division.erase()


def _refined_quotient(lhs: Scalar, rhs: Scalar) -> Scalar:
    """One step of Newton's method, on the exact remainder."""
    rough = lhs / rhs
    correction = (-rough).apply(math.fma, rhs, lhs) / rhs
    size = correction.apply(math.absf)
    return where((size > 0) & (size < np.inf), rough + correction, rough)
