"""Constant folding, and each op's own simplifications."""

from collections.abc import Sequence

from netkiln.dialect import Builder, Op, Program, Value
from netkiln.pipelines.patterns import Patterns

FOLDING: Patterns[Builder] = Patterns()


def fold(program: Program) -> None:
    FOLDING.apply_greedily(program)


@FOLDING.on(Op)
def fold_op(b: Builder, op: Op) -> Sequence[Value] | None:
    return b.fold(op, op.infer_all())
