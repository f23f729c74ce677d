"""Boxes and regions of interest."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.detection import RoiAlignKernel, SuppressionKernel
from netkiln.pipelines.cpu.selection.preparation import FORMS
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.detection import Overlap
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.support import is_fixed

_USUAL_TAPS = 16  # of a bin, with two samples along each axis
_WORK_PER_PAIR = 8  # of boxes, in multiply-adds


@FORMS.on(ops.NonMaxSuppression)
def widen_mask(b: CpuBackEnd, op: ops.NonMaxSuppression) -> Value | None:
    """A kernel stores no booleans. This one reads its result back, and int64 gets no epilogue."""
    if op.eligible.dtype == np.int64:
        return None
    return b.cast(b.emit(op.replace(eligible=b.cast(op.eligible, np.int64))), op.eligible.dtype)


@selects(
    ops.NonMaxSuppression,
    when=lambda _, op: (op.boxes.dtype, op.eligible.dtype) == (np.float32, np.int64),
)
def suppression(b: CpuBackEnd, op: ops.NonMaxSuppression, destination: Destination) -> Value:
    rows, count = op.eligible.shape
    kernel = SuppressionKernel(rows, b.vectors.lanes, Overlap(op.plus_one, op.nan_overlaps))
    views = {name: b.view(x, by_element=True) for name, x in op.operands.items()}
    return b.dispatch(kernel, destination, rows * count * count // 2 * _WORK_PER_PAIR, **views)


@selects(ops.RoiAlign, when=lambda _, op: op.kind == "sum" and is_fixed(op.input.shape[-1]))
def roi_align(b: CpuBackEnd, op: ops.RoiAlign, destination: Destination) -> Value:
    result = op.infer()
    blocks = ChannelBlocks(result.shape[-1], b.vectors.registers // 2, b.vectors.lanes)
    kernel = RoiAlignKernel(result.shape[:-1], blocks, op.most_samples)
    views = {name: b.view(x, by_element=name != "input") for name, x in op.operands.items()}
    return b.dispatch(kernel, destination, result.size * _USUAL_TAPS, **views)
