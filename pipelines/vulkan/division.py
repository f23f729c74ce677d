"""Correctly rounded division."""

import itertools

from netkiln._mlir import ir, math
from netkiln.dialect import Program
from netkiln.pipelines.scalar import F32, I32, Scalar, where

_MOST_ERROR = 2.0**-21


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
    """One step of Newton's method. Vulkan's `fma` need not fuse, so the remainder is Dekker's."""
    rough, remainder = lhs / rhs, lhs
    for quotient_part, divisor_part in itertools.product(_halves(rough), _halves(rhs)):
        remainder -= quotient_part * divisor_part
    correction = remainder / rhs
    plausible = correction.apply(math.absf) < rough.apply(math.absf) * _MOST_ERROR  # not NaN
    return where(plausible, rough + correction, rough)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Twelve bits each, so that their products are exact."""
    high = (x.bitcast(I32) & -(1 << 12)).bitcast(F32)
    return high, x - high
