"""Rewrites that give ops the form that their kernels take."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.selection.channelwise import is_depthwise
from netkiln.pipelines.cpu.selection.encoding import ENCODING, FLOATING
from netkiln.pipelines.cpu.selection.halves import HALVING
from netkiln.pipelines.cpu.selection.products import picked_channels
from netkiln.pipelines.fusion.blocks import WHOLE_BLOCKS
from netkiln.pipelines.fusion.preparation import UNFUSING
from netkiln.pipelines.fusion.selection import is_pointwise
from netkiln.pipelines.passes.algebra import either_way
from netkiln.pipelines.patterns import Patterns
from netkiln.support import provably
from netkiln.support.sizes import typical

_LEAST_GATED = 4  # elements of an image, for each weight

SINKING = Patterns(FLOATING, WHOLE_BLOCKS)
FORMS = Patterns(ENCODING, UNFUSING)
CpuBackEnd.selection.preparation = SINKING, HALVING, FORMS


@SINKING.on(ops.Conv)
def shuffle_after_depthwise(b: CpuBackEnd, op: ops.Conv) -> Value | None:
    """There the next pointwise convolution can read through it."""
    picked = picked_channels(op.input)
    if not picked or op.residual is not None or not b.has_kernel(op) or not is_depthwise(op):
        return None
    table, order = picked
    if sorted(order) != list(range(table.shape[-1])) or op.filter.constant is None:
        return None
    weights = {
        name: b.gather(value, np.argsort(order), -1)
        for name, value in op.operands.items()
        if name != "input"
    }
    return b.gather(b.emit(op.replace(input=table, **weights)), np.array(order), -1)


@SINKING.on(ops.Conv)
def gate_weights(b: CpuBackEnd, op: ops.Conv) -> Value | None:
    """Squeeze-and-excite scales each channel of an image, and the weights are far fewer."""
    gating, weights = op.input.producer, op.filter
    if not isinstance(gating, ops.Mul) or not op.input.has_one_use or not b.has_kernel(op):
        return None
    if not is_pointwise(op) or op.groups > 1 or weights.constant is None:
        return None
    for image, gates in either_way(gating):
        is_gate = gates.rank and gates.size == gates.shape[-1] == image.shape[-1]
        if is_gate and _is_a_share(gates) and provably(image.size >= _LEAST_GATED * weights.size):
            return b.emit(
                op.replace(input=image, filter=weights * b.along(gates, -2, weights.rank))
            )
    return None


def _is_a_share(gates: Value) -> bool:
    """Between 0 and 1, so that no product with a weight overflows."""
    match gates.producer:
        case ops.Sigmoid() | ops.Clamp(low=0, high=1) | ops.Conv(clamp=(0, 1)):
            return True
    return False


@FORMS.on(ops.TopK)
def rank_along_last_axis(b: CpuBackEnd, op: ops.TopK) -> Value | None:
    if op.axis == (last := op.input.rank - 1):
        return None
    return b.move_axis(
        b.emit(op.replace(input=b.move_axis(op.input, op.axis, -1), axis=last)), -1, op.axis
    )


@FORMS.on(ops.LayoutTransform)
def transpose_before_growing(b: CpuBackEnd, op: ops.LayoutTransform) -> Value | None:
    """Only the last axis must be resampled first, since its kernel needs channels to fill lanes."""
    across = op.input.producer
    down = across.input.producer if isinstance(across, ops.Resample) else None
    if (
        not isinstance(across, ops.Resample)
        or not isinstance(down, ops.Resample)
        or not op.permutation
    ):
        return None
    grows = typical(down.infer().size) > typical(down.input.size)
    is_alone = op.input.has_one_use and across.input.has_one_use
    if not grows or not is_alone or op.permutation[-1] != across.axis or down.axis == across.axis:
        return None
    wide = b.emit(op.replace(input=b.emit(across.replace(input=down.input))))
    return b.emit(down.replace(input=wide, axis=op.permutation.index(down.axis)))
