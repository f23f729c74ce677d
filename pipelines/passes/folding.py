"""Constant folding, and each op's own simplifications."""

from netkiln.dialect import Builder, Op, Program, Value
from netkiln.pipelines.patterns import Patterns

FOLDING: Patterns[Builder] = Patterns()


def fold(program: Program) -> None:
    with program.editing() as builder:
        FOLDING.apply_greedily(program, builder)


@FOLDING.on(Op)
def fold_op(b: Builder, op: Op) -> Value | None:
    return b.fold(op, op.infer())
