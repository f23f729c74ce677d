"""Rewrites that give ops the form that their kernels take."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.selection.channelwise import is_depthwise
from netkiln.pipelines.cpu.selection.encoding import ENCODING, FLOATING
from netkiln.pipelines.cpu.selection.products import picked_channels
from netkiln.pipelines.fusion.preparation import UNFUSING
from netkiln.pipelines.patterns import Patterns

SINKING = Patterns(FLOATING)
FORMS = Patterns(ENCODING, UNFUSING)
CpuBackEnd.selection.preparation = SINKING, FORMS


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
