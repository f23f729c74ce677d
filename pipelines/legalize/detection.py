"""Boxes and regions of interest: loops whose bounds are values, inside a `linalg.generic`."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.control import CONDITION, COUNTER
from netkiln.dialect.ops.reductions import identity
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.detection import Overlap, Sampling, taps
from netkiln.pipelines.emit.indexing import within
from netkiln.pipelines.emit.register import I32, Index, Register, combine, where
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import LOWERINGS, in_memory
from netkiln.support import TensorSpec, provably


@LOWERINGS.on(ops.NonMaxSuppression)
def lower_suppression(b: Builder, op: ops.NonMaxSuppression) -> Value:
    """Each round keeps the eligible boxes that no earlier one of the last round's overlaps.

    Round n settles at least the first n boxes, and only the greedy search's result repeats. A few
    rounds are enough, unless the boxes form a long chain.
    """
    _, count = shape = op.infer().shape
    overlap, marks = Overlap(op.plus_one, op.nan_overlaps), TensorSpec(shape, I32)
    boxes, threshold = in_memory(b, op.boxes), in_memory(b, op.threshold)
    eligible = in_memory(b, b.cast(b.cast(op.eligible, np.bool_), I32))

    def corners(row: Index, at: Index) -> list[Register]:
        return [element_of(boxes, [row, at, part]) for part in range(4)]

    def area() -> Register:
        return overlap.with_area(corners(*map(loop_position, range(2))))[-1]

    areas = in_memory(b, map_over(b, TensorSpec(shape, boxes.dtype), [], area))

    def survives(kept: Value) -> Register:
        row, own = map(loop_position, range(2))
        box, alive = (
            [*corners(row, own), element_of(areas, [row, own])],
            [element_of(eligible, [row, own])],
        )
        for at in loop(own, carrying=alive, steps=count):
            with when((alive[0] & element_of(kept, [row, at])).equals(1), carrying=alive):
                other = [*corners(row, at), element_of(areas, [row, at])]
                alive[0] = where(overlap.holds(other, box, element_of(threshold, [])), 0, alive[0])
        return alive[0]

    def one_round(_number: Value, _goes_on: Value, kept: Value) -> list[Value]:
        survivors = in_memory(b, map_over(b, marks, [], lambda: survives(kept)))
        changes = b.reduce("max", b.bitwise_xor(survivors, kept), [1], keep=False)
        return [b.reduce("max", changes, [0], keep=False) > 0, survivors]

    body = b.region(one_round, COUNTER, CONDITION, marks)
    rounds = ops.Loop(b.constant(count, np.int64), (b.constant(True), eligible), body, True)
    _, kept = b.emit_all(rounds)
    if not (op.limit.as_sizes and provably(op.limit.as_sizes[0] >= count)):
        kept = b.select(b.cast(b.cumsum(kept, 1), np.int64) <= op.limit, kept, 0)
    return b.cast(kept, op.eligible.dtype)


@LOWERINGS.on(ops.RoiAlign)
def lower_roi_align(b: Builder, op: ops.RoiAlign) -> Value:
    result = op.infer()
    op = op.replace(**{name: in_memory(b, value) for name, value in op.operands.items()})
    geometry = op.corners, op.bins, op.samples

    def pooled() -> Register:
        region, bin_row, bin_column, channel = map(loop_position, range(4))
        image = within(element_of(op.images, [region]), op.input.shape[0] - 1)
        down, across = (
            Sampling(extent, op.most_samples, *(element_of(x, [region, axis]) for x in geometry))
            for axis, extent in enumerate(op.input.shape[1:3])
        )
        nothing = Register.constant(identity(op.kind, result.dtype), result.dtype)
        total = [nothing]
        for row in loop(down.taken, carrying=total, steps=op.most_samples):
            rows, line = down.neighbours(bin_row, row), [nothing]  # its own sum keeps more digits
            for column in loop(across.taken, carrying=line, steps=op.most_samples):
                columns = across.neighbours(bin_column, column)
                for y, x, weight in taps(rows, columns, op.input.dtype):
                    pixel = element_of(op.input, [image, y, x, channel]).convert(result.dtype)
                    line[0] = combine(op.kind, line[0], weight * pixel)
            total[0] = combine(op.kind, total[0], line[0])
        return where(down.taken.minimum(across.taken) > 0, total[0], 0)

    return map_over(b, result, [], pooled)
