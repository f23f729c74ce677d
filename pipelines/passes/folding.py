"""Constant folding, and each op's own simplifications."""

from collections.abc import Sequence

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.builder import compute
from netkiln.pipelines.patterns import Patterns
from netkiln.support import provably

FOLDING: Patterns[Builder] = Patterns()
_MOST_ASSIGNED = 2**16


def fold(program: Program) -> None:
    FOLDING.apply_greedily(program)


@FOLDING.on(Op)
def fold_op(b: Builder, op: Op) -> Sequence[Value] | None:
    return b.fold(op, op.infer_all())


@FOLDING.on(ops.Scatter)
def fold_assignment(b: Builder, op: ops.Scatter) -> Value | None:
    """A mask that is written into zeros piece by piece is worth storing, though they are not."""
    if not provably(op.target.size <= _MOST_ASSIGNED) or not provably(
        op.updates.size <= _MOST_ASSIGNED
    ):
        return None
    arrays = {name: b.computed(x) for name, x in op.operands.items()}
    known = {name: array for name, array in arrays.items() if array is not None}
    return b.constant(compute(op, known, op.infer_all())[0]) if len(known) == len(arrays) else None
