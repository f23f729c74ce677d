"""The first convolution of a network in codes, whose image has too few channels for a step."""

import math

from netkiln.dialect import Value, Window, ops
from netkiln.dialect.strides import Strided
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.conv import ConvKernel
from netkiln.pipelines.cpu.dots import ByteDot
from netkiln.pipelines.cpu.selection.packing import dot_for, pack
from netkiln.pipelines.cpu.selection.products import FEW_CHANNELS
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.support import TensorSpec, is_fixed


def has_short_lines(op: ops.QuantizedConv) -> bool:
    """Whether a line of the window is a few contiguous bytes, once the image is padded."""
    *_, last = op.window.axes
    is_dense = op.groups == 1 and last.dilation == 1 and last.size > 1
    return is_dense and op.filter_channels()[0] <= FEW_CHANNELS and is_fixed(*op.filter.shape)


def _is_stem(b: CpuBackEnd, op: ops.QuantizedConv) -> bool:
    return has_short_lines(op) and isinstance(dot_for(b.vectors, op), ByteDot)


@selects(ops.QuantizedConv, when=_is_stem, benefit=2)
def stem(b: CpuBackEnd, op: ops.QuantizedConv, destination: Destination) -> Value:
    """Each line of the window counts as one tap, with that line's bytes as its channels.

    Its last step reads on into the next pixel, where the weights are 0.
    """
    (*taps, length, channels, outputs), (*axes, last) = op.filter.shape, op.window.axes
    dot = dot_for(b.vectors, op, length * channels + -length * channels % ByteDot.kr)
    spare = -length * channels % dot.kr
    lines = b.pad_axis(b.reshape(op.filter, (*taps, length * channels, outputs)), -2, 0, spare)
    pixels = op.infer().shape[:-1]
    matrices = b.reshape(lines, (1, -1, outputs))
    packed = pack(b, op, matrices, math.prod(pixels), op.input.spec.nbytes, dot=dot)
    padded = _padded(b, op, ceil_div(spare, channels))
    *strides, pitch, _ = Strided.dense(padded.shape).strides
    shape = *padded.shape[:-2], pixels[-1], lines.shape[-2]
    overlapping = Strided(shape, (*strides, pitch * last.stride, 1))
    window = Window(*zip(*axes, WindowAxis(1, 1, 1, 0, 0), strict=True)).unpadded()
    kernel = ConvKernel(packed.dot, packed.tiling, 1, window, skips_padding=False)
    input = View(padded, overlapping)
    return b.dispatch(kernel, destination, op.multiply_adds, input=input, **packed.operands)


def _padded(b: CpuBackEnd, op: ops.QuantizedConv, spare_pixels: int) -> Value:
    *leading, (before, after), of_channels = op.window.padding
    amounts = *leading, (before, after + spare_pixels), of_channels
    sizes = (size + sum(more) for size, more in zip(op.input.shape, amounts, strict=True))
    spec = TensorSpec(sizes, op.input.dtype)
    strides = Strided.dense(spec.shape).strides
    corner = sum(first * stride for (first, _), stride in zip(amounts, strides, strict=True))
    blank = b.full(spec.shape, op.input_zero_point, spec.dtype)
    return b.copy(op.input, Destination(spec, Strided(op.input.shape, strides, corner), blank))
