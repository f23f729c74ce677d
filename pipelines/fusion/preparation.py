"""Gives ops the form that their kernels take.

Every back end has its own patterns. Those here spell out what an op has fused, so that one
mechanism, the epilogue, applies it.
"""

from netkiln.dialect import Program, Value, ops
from netkiln.pipelines.fusion.back_end import BackEnd
from netkiln.pipelines.legalize.transformers import lower_attention, lower_group_norm
from netkiln.pipelines.passes import cse
from netkiln.pipelines.passes.invariants import hoist_invariants
from netkiln.pipelines.patterns import Patterns

UNFUSING: Patterns[BackEnd] = Patterns()


def prepare_kernels(program: Program, b: BackEnd) -> None:
    for patterns in b.selection.preparation:
        patterns.apply_once(program, b)
    hoist_invariants(program)
    cse(program)


@UNFUSING.on(ops.Conv, ops.Matmul)
def spell_out_epilogue(b: BackEnd, op: ops.Conv | ops.Matmul) -> Value | None:
    is_bare = len(op.operands) == 2 and op.clamp == ops.UNBOUNDED
    if is_bare or not b.has_kernel(op):
        return None
    y = b.emit(op.replace(bias=None, residual=None, clamp=ops.UNBOUNDED))
    y = y if op.bias is None else y + op.bias
    y = y if op.residual is None else y + op.residual
    return y if op.clamp == ops.UNBOUNDED else b.clamp(y, *op.clamp)


@UNFUSING.on(ops.LayerNorm)
def spell_out_gain(b: BackEnd, op: ops.LayerNorm) -> Value | None:
    if len(op.operands) == 1 or not b.has_kernel(op):
        return None
    y = b.emit(op.replace(gain=None, bias=None))
    y = y if op.gain is None else y * op.gain
    return y if op.bias is None else y + op.bias


@UNFUSING.on(ops.GroupNorm)
def spell_out_group_norm(b: BackEnd, op: ops.GroupNorm) -> Value | None:
    return None if b.has_kernel(op) else lower_group_norm(b, op)


@UNFUSING.on(ops.Attention)
def spell_out_attention(b: BackEnd, op: ops.Attention) -> Value | None:
    """If it has no kernel, its products may."""
    return None if b.has_kernel(op) else lower_attention(b, op)
