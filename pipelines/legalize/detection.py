"""Regions of interest: loops whose bounds are values, inside a `linalg.generic`."""

import itertools

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import math
from netkiln.dialect.ops.detection import CODE_WEIGHT_UNIT
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import within
from netkiln.pipelines.emit.register import F32, I32, Index, Register, index, where
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import LOWERINGS, in_memory


@LOWERINGS.on(ops.RoiAlign)
def lower_roi_align(b: Builder, op: ops.RoiAlign) -> Value:
    result = op.infer()
    op = op.replace(**{name: in_memory(b, value) for name, value in op.operands.items()})

    def bin_sum() -> Register:
        region, bin_row, bin_column, channel = map(loop_position, range(4))
        image = within(element_of(op.images, [region]), op.input.shape[0] - 1)
        counts = [
            element_of(op.samples, [region, axis]).maximum(0).convert(None) for axis in (0, 1)
        ]
        total = [Register.constant(0, result.dtype)]
        for row in loop(counts[0], carrying=total):
            rows = _neighbours(op, region, 0, bin_row, row)
            line = [total[0].like(0)]  # a sum of its own keeps more digits
            for column in loop(counts[1], carrying=line):
                columns = _neighbours(op, region, 1, bin_column, column)
                for (y, y_weight), (x, x_weight) in itertools.product(rows, columns):
                    pixel = element_of(op.input, [image, y, x, channel])
                    weight = y_weight * x_weight
                    if pixel.dtype == np.uint8:
                        weight = (weight * CODE_WEIGHT_UNIT).apply(math.roundeven).convert(I32)
                    line[0] += weight * pixel.convert(result.dtype)
            total[0] += line[0]
        return total[0]

    return map_over(b, result, [], bin_sum)


def _neighbours(
    op: ops.RoiAlign, region: Register, axis: int, number: Register, sample: Index
) -> list[tuple[Register, Register]]:
    """Along one axis: the two pixels around a sample of a bin, with their weights."""
    extent = op.input.shape[1 + axis]
    corner, bin, count = (element_of(v, [region, axis]) for v in (op.corners, op.bins, op.samples))
    start = corner + _as_float(number) * bin
    position = start + (_as_float(index(sample)) + 0.5) * bin / count.convert(F32)
    inside = (position >= -1) & (position <= extent)
    position = where(inside, position.clamp(0, extent - 1), 0)
    low = position.convert(I32)
    beyond = position - low.convert(F32)
    return [
        (low.convert(None), where(inside, 1 - beyond, 0)),
        ((low + 1).minimum(extent - 1).convert(None), beyond),
    ]


def _as_float(position: Register) -> Register:
    return position.convert(I32).convert(F32)
