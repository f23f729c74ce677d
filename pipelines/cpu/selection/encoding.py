"""Gives products of codes the number formats that their kernels multiply. Results stay exact."""

import math
from typing import Any

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.dots import ByteDot
from netkiln.pipelines.cpu.selection.channelwise import is_depthwise, slides
from netkiln.pipelines.cpu.selection.frames import encoded_by_lines
from netkiln.pipelines.cpu.selection.packing import dot_for
from netkiln.pipelines.cpu.selection.products import FEW_CHANNELS
from netkiln.pipelines.cpu.selection.stems import has_short_lines
from netkiln.pipelines.fusion.codes import centered_bytes, in_whole_steps
from netkiln.pipelines.fusion.selection import Quantized
from netkiln.pipelines.patterns import Patterns
from netkiln.support import provably

FLOATING: Patterns[CpuBackEnd] = Patterns()  # must see the products before they are encoded
ENCODING: Patterns[CpuBackEnd] = Patterns()

_EXACT_IN_FLOAT = 2**24


@FLOATING.on(ops.Requantize)
def requantize_floats(b: CpuBackEnd, op: ops.Requantize) -> Value | None:
    """Sums that are taken in floats need not pass through integers at all."""
    sums, bias = op.input, np.zeros(())
    if isinstance(add := sums.producer, ops.Add) and add.rhs.constant is not None:
        sums, bias = add.lhs, add.rhs.constant.astype(np.float64)
    conv = sums.producer
    if op.rounding != "float" or not isinstance(conv, ops.QuantizedConv) or not sums.has_one_use:
        return None
    if not _suits_floats(b, conv, np.abs(bias).max()):
        return None
    with sums.location:
        steps = (_in_floats(b, conv) + bias) * op.multiplier
    return b.emit(ops.Quantize(steps, b.constant(1, np.float32), op.zero_point))


@ENCODING.on(ops.QuantizedConv)
def convolve_in_floats(b: CpuBackEnd, op: ops.QuantizedConv) -> Value | None:
    """With few input channels, floats multiply faster than codes, and the sums are small."""
    return b.cast(_in_floats(b, op), np.int32) if _suits_floats(b, op) else None


def _suits_floats(b: CpuBackEnd, op: ops.QuantizedConv, bias: float = 0) -> bool:
    if not b.has_kernel(op) or not slides(op):
        return False
    inputs = op.filter_channels()[0]
    is_narrow = op.groups == 1 and inputs <= FEW_CHANNELS
    is_faster = is_depthwise(op) or (is_narrow and not isinstance(dot_for(b.vectors, op), ByteDot))
    return is_faster and math.prod(op.window.size) * inputs * 255**2 + bias < _EXACT_IN_FLOAT


def _in_floats(b: CpuBackEnd, op: ops.QuantizedConv) -> Value:
    input = _centered_floats(b, op.input, op.input_zero_point)
    filter = b.cast(b.cast(op.filter, np.int16), np.float32) - np.array(op.weight_zero_points)
    layouts: dict[str, Any] = {"layout": op.layout, "filter_layout": op.filter_layout}
    return b.emit(ops.Conv(input, filter, window=op.window, groups=op.groups, **layouts))


@ENCODING.on(ops.Dequantize)
def skip_codes(b: CpuBackEnd, op: ops.Dequantize) -> Value | None:
    zero = op.zero_point.constant
    if zero is None or zero.size > 1 or not isinstance(op.input.producer, ops.Requantize):
        return None
    if op.scale.size > 1 and not op.input.has_one_use:  # an epilogue takes it as it is
        return None
    return _centered_floats(b, op.input, zero.item()) * op.scale


def _centered_floats(b: CpuBackEnd, codes: Value, zero: int) -> Value:
    op, limits = codes.producer, np.iinfo(codes.dtype)
    if isinstance(op, ops.LayoutTransform) and op.permutation:  # which a kernel may read through
        return b.emit(op.replace(input=_centered_floats(b, op.input, zero)))
    if isinstance(op, ops.Requantize) and op.rounding == "float" and codes.has_one_use:
        own_zero = op.zero_point.constant
        if own_zero is not None and (own_zero == zero).all():
            steps = b.cast(op.input, np.float32) * op.multiplier
            return b.round(b.clamp(steps, limits.min - zero, limits.max - zero))
    return b.cast(codes, np.float32) - zero


@ENCODING.on(ops.QuantizedConv, ops.QuantizedMatmul)
def encode_for_dot(b: CpuBackEnd, op: Quantized) -> Value | None:
    if not b.has_kernel(op):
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
        op = op.replace(input_bits=8) if isinstance(op, ops.QuantizedConv) else op
    op = op.replace(weight_zero_points=weight_zeros)
    if isinstance(op, ops.QuantizedConv) and isinstance(dot, ByteDot) and has_short_lines(op):
        input, weights = encoded_by_lines(b, input, weights)
        return b.emit(op.replace(input=input, filter=weights, input_zero_point=zero))
    op = in_whole_steps(b, op, input, weights, zero, dot.kr)
    if isinstance(op, ops.QuantizedConv) and input.shape[-1] <= FEW_CHANNELS:
        # A padded copy is cheap, and makes the inner loop a row of the window long.
        op = op.replace(input=b.pad(op.input, op.window.padding, zero), window=op.window.unpadded())
    return b.emit(op)


@ENCODING.on(ops.Quantize)
def encode_before_interleaving(b: CpuBackEnd, op: ops.Quantize) -> Value | None:
    """A few channels fill no vector, and their codes are fewer bytes to move."""
    image = op.input.producer
    if not isinstance(image, ops.LayoutTransform) or not image.permutation:
        return None
    if not op.input.has_one_use or not provably(op.input.shape[-1] <= FEW_CHANNELS):
        return None
    tensors = {name: x for name, x in op.operands.items() if x.rank}
    operands = {k: b.layout_transform(x, image.target, image.source) for k, x in tensors.items()}
    return b.emit(image.replace(input=b.emit(op.replace(**operands))))
