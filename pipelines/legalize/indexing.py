"""Reads at computed positions."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.reductions import identity
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import within
from netkiln.pipelines.emit.register import I32, I64, Register, combine, index, where
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.legalize.loops import element_of, loop_position, loop_variables, map_over
from netkiln.pipelines.legalize.lowering import LOWERINGS, in_memory
from netkiln.support import provably
from netkiln.support.dtypes import accumulator_dtype
from netkiln.support.sizes import most


@LOWERINGS.on(ops.Gather)
def lower_gather(b: Builder, op: ops.Gather) -> Value:
    result, first, last = op.infer(), op.axis, op.axis + op.indices.rank
    table = in_memory(b, op.table)

    def look_up(position: Register) -> Register:
        before = [loop_position(axis) for axis in range(first)]
        after = [loop_position(axis) for axis in range(last, len(result.shape))]
        row = within(position, op.table.shape[op.axis] - 1)
        return element_of(table, [*before, row, *after])

    found = map_over(b, result, [(op.indices, loop_variables(op.indices.rank, first))], look_up)
    # IREE fails to vectorize a look-up of one element that it has fused with a reduction.
    return in_memory(b, found) if provably(result.size == 1) else found


@LOWERINGS.on(ops.Nonzero)
def lower_nonzero(b: Builder, op: ops.Nonzero) -> Value:
    """Each position is found by bisecting the running count."""
    extent = op.mask.size
    counts = in_memory(b, b.cumsum(b.cast(b.cast(op.mask, bool), np.int32)))

    def position() -> Register:
        bounds, wanted = [index(0), index(extent - 1)], loop_position(0).convert(I32)
        for _ in loop(most(extent).bit_length(), carrying=bounds):
            low, high = bounds
            middle = low + (high - low) // 2
            is_early = (low < high) & (element_of(counts, [middle]) <= wanted)
            bounds[:] = where(is_early, middle + 1, low), where(is_early, high, middle)
        return bounds[0].convert(I64)

    return map_over(b, op.infer(), [], position)


@LOWERINGS.on(ops.Resample)
def lower_resample(b: Builder, op: ops.Resample) -> Value:
    def term(tap: int) -> Value:
        cells, weights = (b.slice(x, 0, tap, tap + 1) for x in (op.cells, op.weights))
        read = b.gather(op.input, b.reshape(cells, cells.shape[1:]), op.axis)
        return read * b.along(weights, op.axis, read.rank)

    return sum(map(term, range(1, op.cells.shape[0])), term(0))


@LOWERINGS.on(ops.SegmentReduce)
def lower_segment_reduce(b: Builder, op: ops.SegmentReduce) -> Value:
    x, result = in_memory(b, op.input), op.infer()
    wide = accumulator_dtype(x.dtype)
    if not x.size:
        return b.full(result.shape, identity(op.kind, x.dtype), x.dtype)

    def reduce(start: Register, stop: Register) -> Register:
        column = [loop_position(axis) for axis in range(1, x.rank)]
        total = [Register.constant(identity(op.kind, wide), wide)]
        first = within(start, x.shape[0])
        last = within(stop, x.shape[0]).maximum(first)
        blocked = summing(last, total, start=first, most=x.shape[0])
        for row in blocked if op.kind == "sum" else loop(last, start=first, carrying=total):
            total[0] = combine(op.kind, total[0], element_of(x, [row, *column]).convert(wide))
        return total[0].convert(x.dtype)

    segment = loop_variables(1)
    return map_over(b, result, [(op.starts, segment), (op.stops, segment)], reduce)
