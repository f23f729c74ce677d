"""Turns rows that are scattered into a blank tensor into one look-up.

A feature pyramid assembles its regions so, level by level. Each scatter would copy the whole.
"""

import math

import numpy as np

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.dialect.ranges import range_of
from netkiln.pipelines.patterns import Patterns
from netkiln.support import provably

ASSEMBLY: Patterns[Builder] = Patterns()
_LEAST_ROW = 64  # elements, so that scattering the rows' numbers costs little beside that


def assemble_rows(program: Program) -> None:
    ASSEMBLY.apply_once(program)


@ASSEMBLY.on(ops.Scatter)
def look_rows_up(b: Builder, op: ops.Scatter) -> Value | None:
    has_long_rows = provably(math.prod(op.target.shape[1:]) >= _LEAST_ROW)
    if op.combine != "replace" or not has_long_rows or not (found := _as_look_up(b, op.target)):
        return None
    table, rows = found
    numbers = b.cast(b.iota(op.indices.size) + table.shape[0], rows.dtype)
    joined = b.concat([table, op.updates], 0)
    return b.gather(joined, b.scatter(rows, op.indices, numbers, "replace"))


def _as_look_up(b: Builder, x: Value) -> tuple[Value, Value] | None:
    """A table, and the row of it that each row of `x` is."""
    match x.producer:
        case ops.Broadcast(row) if provably(row.shape[0] == 1):
            return b.broadcast(row, (1, *x.shape[1:])), b.full(x.shape[:1], 0, np.int32)
        case ops.Gather(table, rows, 0) if x.has_one_use and _is_assembled(table, rows):
            return table, rows
    return None


def _is_assembled(table: Value, rows: Value) -> bool:
    bounds = range_of(rows) if isinstance(table.producer, ops.Concat) and rows.rank == 1 else None
    is_inside = bounds and provably(bounds.low >= 0) and provably(bounds.high < table.shape[0])
    return bool(is_inside) and rows.dtype == np.int32
