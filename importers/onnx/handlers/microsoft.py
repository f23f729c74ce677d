"""What ONNX Runtime's quantizer writes in its own domain."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.handlers import activations, convolution
from netkiln.importers.onnx.handlers.products import transposed
from netkiln.importers.onnx.handlers.quantized import (
    Encoded,
    dequantize,
    integer_matmul,
    quantize,
    quantize_dynamically,
    requantized,
)
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import require


def _encoded(b: Builder, y: Value, scale: Value, zero: Value | None, like: Encoded) -> Value:
    return quantize(b, y, scale, zero, output_dtype=like.codes.dtype)


@handles("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def binary(
    b: OnnxBuilder, x: Encoded, y: Encoded, scale: Value, zero: Value | None = None
) -> Value:
    lhs, rhs = x.decoded(b), y.decoded(b)
    return _encoded(b, lhs + rhs if b.operator == "QLinearAdd" else lhs * rhs, scale, zero, x)


@handles(
    "com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSoftmax"
)
def activation(
    b: OnnxBuilder,
    x: Encoded,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
    axis: int = -1,
    opset: int = 13,
) -> Value:
    y = x.decoded(b)
    if b.operator == "QLinearSoftmax":
        y = c.softmax(b, y, activations.softmax_axes(y, axis, opset))
    else:
        y = c.sigmoid(b, y) if b.operator == "QLinearSigmoid" else c.leaky_relu(b, y, alpha)
    return _encoded(b, y, scale, zero, x)


@handles("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def pool(
    b: OnnxBuilder,
    x: Encoded,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    kernel_shape: Ints | None = None,
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    channels = -1 if channels_last else 1
    y = b.move_axis(x.decoded(b), channels, 1)
    size = y.shape[2:] if kernel_shape is None else kernel_shape
    sliding = {"kernel_shape": size, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    y = convolution.average_pool(
        b, y, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **sliding
    )
    return _encoded(b, b.move_axis(y, 1, channels), scale, zero, x)


@handles("com.microsoft.QLinearConcat")
def concat(b: Builder, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    require(len(triples) % 3 == 0, "each part needs a scale and a zero point")
    parts = [dequantize(b, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(b, b.concat(parts, axis), scale, zero)


@handles("com.microsoft.QGemm")
def gemm(
    b: Builder,
    x: Encoded,
    weight: Encoded,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Without a scale of its own, the result is float."""
    factors = transposed(b, x.codes, transA), transposed(b, weight.codes, transB)
    sums = integer_matmul(b, *factors, x.zero, weight.zero)
    sums = sums if bias is None else sums + bias
    if scale is None or zero is None:
        return b.cast(sums, np.float32) * (alpha * x.scale * weight.scale)
    return requantized(b, sums, [alpha * x.scale, weight.scale], scale, zero)


@handles("com.microsoft.QLinearWhere")
def where(
    b: Builder, condition: Value, x: Encoded, y: Encoded, scale: Value, zero: Value | None = None
) -> Value:
    return _encoded(b, b.select(condition, x.decoded(b), y.decoded(b)), scale, zero, x)


@handles("com.microsoft.MatMulIntegerToFloat")
def scaled_matmul(
    b: Builder,
    x: Value,
    weight: Value,
    scale: Value,
    weight_scale: Value,
    zero: Value | None = None,
    weight_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = integer_matmul(b, x, weight, zero, weight_zero)
    y = b.cast(sums, scale.dtype) * (scale * weight_scale)
    return y if bias is None else y + bias


@handles("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Builder,
    x: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, scale, zero = quantize_dynamically(b, x)
    return scaled_matmul(b, codes, weight, scale, weight_scale, zero, weight_zero, bias)
