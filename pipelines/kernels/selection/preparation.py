"""Rewrites that give ops the form that their kernels take."""

from typing import TypeAlias

import numpy as np

from netkiln.dialect import Program, Value, ops
from netkiln.pipelines.kernels.builder import KernelBuilder
from netkiln.pipelines.kernels.dots import ByteDot, Dot
from netkiln.pipelines.kernels.selection.channelwise import is_depthwise
from netkiln.pipelines.kernels.selection.packing import centered_bytes, dot_for
from netkiln.pipelines.kernels.selection.products import FEW_CHANNELS, picked_channels
from netkiln.pipelines.kernels.selection.registry import has_kernel
from netkiln.pipelines.legalize.transformers import lower_attention
from netkiln.pipelines.passes import cse
from netkiln.pipelines.patterns import Patterns

SHUFFLES: Patterns[KernelBuilder] = Patterns()
FORMS: Patterns[KernelBuilder] = Patterns()

Quantized: TypeAlias = ops.QuantizedConv | ops.QuantizedMatmul


def prepare(program: Program, b: KernelBuilder) -> None:
    SHUFFLES.apply_once(program, b)
    FORMS.apply_once(program, b)
    cse(program)


@SHUFFLES.on(ops.Conv)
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


@FORMS.on(ops.QuantizedConv, ops.QuantizedMatmul)
def encode_for_dot(b: KernelBuilder, op: Quantized) -> Value | None:
    if not has_kernel(b, op) or (isinstance(op, ops.QuantizedConv) and is_depthwise(op)):
        return None
    dot, (input, weights) = dot_for(b.vectors, op), op.operands.values()
    zero, weight_zeros = op.input_zero_point, op.weight_zero_points
    if isinstance(dot, ByteDot):
        weights, weight_zeros = b.constant(np.asarray(centered_bytes(op))), (0,)
        if input.dtype != (wanted := b.vectors.byte_inputs):
            input = b.bitwise_xor(b.bitcast(input, wanted), np.array(0x80).astype(wanted))
            zero += 128 if wanted == "uint8" else -128
    else:
        input, zero = b.cast(input, np.int16) - zero, 0
    groups = op.groups if isinstance(op, ops.QuantizedConv) else 1
    operands = (
        _whole_steps(b, dot, input, groups, zero),
        b.pad_axis(weights, -2, 0, -weights.shape[-2] % dot.depth),
    )
    op = op.replace(
        **dict(zip(op.operands, operands, strict=True)),
        input_zero_point=zero,
        weight_zero_points=weight_zeros,
    )
    if isinstance(op, ops.QuantizedConv) and input.shape[-1] <= FEW_CHANNELS:
        # A padded copy is cheap, and makes the inner loop a row of the window long.
        op = op.replace(input=b.pad(op.input, op.window.padding, zero), window=op.window.unpadded())
    return b.emit(op)


def _whole_steps(b: KernelBuilder, dot: Dot, input: Value, groups: int, zero: int) -> Value:
    grouped = b.reshape(input, (*input.shape[:-1], groups, -1))
    padded = b.pad_axis(grouped, -1, 0, -grouped.shape[-1] % dot.depth, zero)
    return b.reshape(padded, (*input.shape[:-1], -1))
