"""Rewrites that give ops the form that their kernels take."""

import numpy as np

from netkiln.dialect import Program, Value, ops
from netkiln.pipelines.kernels.builder import KernelBuilder
from netkiln.pipelines.kernels.selection.channelwise import is_depthwise
from netkiln.pipelines.kernels.selection.encoding import ENCODING, FLOATING
from netkiln.pipelines.kernels.selection.products import picked_channels
from netkiln.pipelines.kernels.selection.registry import has_kernel
from netkiln.pipelines.legalize.transformers import lower_attention
from netkiln.pipelines.passes import cse
from netkiln.pipelines.patterns import Patterns

SINKING = Patterns(FLOATING)
FORMS = Patterns(ENCODING)


def prepare(program: Program, b: KernelBuilder) -> None:
    SINKING.apply_once(program, b)
    FORMS.apply_once(program, b)
    cse(program)


@SINKING.on(ops.Conv)
def shuffle_after_depthwise(b: KernelBuilder, op: ops.Conv) -> Value | None:
    """There the next pointwise convolution can read through it."""
    picked = picked_channels(op.input)
    if not picked or op.residual is not None or not has_kernel(b, op) or not is_depthwise(op):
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


@FORMS.on(ops.Conv, ops.Matmul)
def spell_out_tail(b: KernelBuilder, op: ops.Conv | ops.Matmul) -> Value | None:
    is_bare = len(op.operands) == 2 and op.clamp == ops.UNBOUNDED
    if is_bare or not has_kernel(b, op):
        return None
    y = b.emit(op.replace(bias=None, residual=None, clamp=ops.UNBOUNDED))
    y = y if op.bias is None else y + op.bias
    y = y if op.residual is None else y + op.residual
    return y if op.clamp == ops.UNBOUNDED else b.clamp(y, *op.clamp)


@FORMS.on(ops.LayerNorm)
def spell_out_gain(b: KernelBuilder, op: ops.LayerNorm) -> Value | None:
    if len(op.operands) == 1 or not has_kernel(b, op):
        return None
    y = b.emit(ops.LayerNorm(op.input, op.epsilon))
    y = y if op.gain is None else y * op.gain
    return y if op.bias is None else y + op.bias


@FORMS.on(ops.Attention)
def spell_out_attention(b: KernelBuilder, op: ops.Attention) -> Value | None:
    """If it has no kernel, its products may."""
    return None if has_kernel(b, op) else lower_attention(b, op)
