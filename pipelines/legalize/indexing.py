"""Reads at computed positions."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.legalize.loops import element_of, loop_position, loop_variables, map_over
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.pipelines.scalar import Scalar

I64 = np.dtype(np.int64)


@LOWERINGS.on(ops.Gather)
def lower_gather(b: Builder, op: ops.Gather) -> Value:
    result, first, last = op.infer(), op.axis, op.axis + op.indices.rank

    def look_up(position: Scalar) -> Scalar:
        before = [loop_position(axis) for axis in range(first)]
        after = [loop_position(axis) for axis in range(last, len(result.shape))]
        row = _within(position, op.table.shape[op.axis] - 1)
        return element_of(op.table, [*before, row, *after])

    return map_over(b, result, [(op.indices, loop_variables(op.indices.rank, first))], look_up)


def _within(position: Scalar, last: int) -> Scalar:
    """An index from 0 to `last`. IREE does not check reads."""
    return position.convert(I64).maximum(0).minimum(last).convert(None)
