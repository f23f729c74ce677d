"""Spells out what an op has fused, so that it becomes part of a kernel's epilogue."""

from netkiln.dialect import Value, ops
from netkiln.pipelines.fusion.builder import KernelBuilder
from netkiln.pipelines.legalize.transformers import lower_attention
from netkiln.pipelines.patterns import Patterns

SPELLING: Patterns[KernelBuilder] = Patterns()


@SPELLING.on(ops.Conv, ops.Matmul)
def spell_out_epilogue(b: KernelBuilder, op: ops.Conv | ops.Matmul) -> Value | None:
    is_bare = len(op.operands) == 2 and op.clamp == ops.UNBOUNDED
    if is_bare or not b.has_kernel(op):
        return None
    y = b.emit(op.replace(bias=None, residual=None, clamp=ops.UNBOUNDED))
    y = y if op.bias is None else y + op.bias
    y = y if op.residual is None else y + op.residual
    return y if op.clamp == ops.UNBOUNDED else b.clamp(y, *op.clamp)


@SPELLING.on(ops.LayerNorm)
def spell_out_gain(b: KernelBuilder, op: ops.LayerNorm) -> Value | None:
    if len(op.operands) == 1 or not b.has_kernel(op):
        return None
    y = b.emit(ops.LayerNorm(op.input, op.epsilon))
    y = y if op.gain is None else y * op.gain
    return y if op.bias is None else y + op.bias


@SPELLING.on(ops.Attention)
def spell_out_attention(b: KernelBuilder, op: ops.Attention) -> Value | None:
    """If it has no kernel, its products may."""
    return None if b.has_kernel(op) else lower_attention(b, op)
