"""Tensors quantized with one scale."""

import math
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Operand, Quantized
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.dtypes import QUANTIZED_BY_CODE
from netkiln.importers.aten.promotion import converted
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Encoding, Tensor
from netkiln.support import Array, DType, NetkilnError, TensorSpec, require


def _encoding(b: AtenBuilder, scale: float | Value, zero_point: int | Value) -> Encoding:
    match [b.number(x) if isinstance(x, Value) else x for x in (scale, zero_point)]:
        case [float(step), int(zero)] if 0 < step < math.inf:
            return Encoding(float(np.float32(step)), zero)
    raise NetkilnError("the scale must be a known positive number, and the zero point known")


def _zero(b: Builder, encoding: Encoding, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    require(limits.min <= encoding.zero_point <= limits.max, f"the zero point is no {dtype}")
    return b.constant(encoding.zero_point, dtype)


def _quantized(b: Builder, x: Value, encoding: Encoding, dtype: DType) -> Quantized:
    """PyTorch multiplies by the scale's inverse, which can round unlike a division."""
    steps, one = x * float(1 / np.float32(encoding.scale)), b.constant(1, np.float32)
    return Quantized(b.emit(ops.Quantize(steps, one, _zero(b, encoding, dtype))), encoding)


@handles("quantize_per_tensor fb::quantize_per_tensor")
def quantize(
    b: AtenBuilder, x: Value, scale: float | Value, zero_point: int | Value, code: int
) -> Quantized:
    require(code in QUANTIZED_BY_CODE, "only quint8 and qint8 are supported")
    return _quantized(b, x, _encoding(b, scale, zero_point), QUANTIZED_BY_CODE[code])


@handles("dequantize")
def dequantize(b: Builder, x: Quantized | Tensor) -> Value:
    if isinstance(x, Tensor):
        return b.cast(x.value, np.float32)
    scale = b.constant(x.encoding.scale, np.float32)
    return b.emit(ops.Dequantize(x.codes, scale, _zero(b, x.encoding, x.codes.dtype)))


@handles("int_repr")
def codes(b: Builder, x: Quantized) -> Value:
    return x.codes


@handles("q_scale q_zero_point")
def parameter(b: AtenBuilder, x: Quantized) -> float:
    return x.encoding.scale if b.operator == "q_scale" else x.encoding.zero_point


@handles("relu")
def relu(b: Builder, x: Quantized) -> Quantized:
    return Quantized(b.maximum(x.codes, x.encoding.zero_point), x.encoding)


def _requantized(b: AtenBuilder, sums: Value, step: Array, to: Encoding, dtype: DType) -> Quantized:
    multiplier = b.constant(step / np.float32(to.scale), np.float32)
    y = Quantized(b.emit(ops.Requantize(sums, multiplier, _zero(b, to, dtype), "float")), to)
    return relu(b, y) if b.operator.endswith("relu") else y


@handles("quantized::mul quantized::mul_relu")
def multiply(
    b: AtenBuilder, x: Quantized, y: Quantized, scale: float, zero_point: int
) -> Quantized:
    products = c.product(b.cast(q.codes, np.int32) - q.encoding.zero_point for q in (x, y))
    step = np.array(x.encoding.scale, np.float32) * np.float32(y.encoding.scale)
    return _requantized(b, products, step, _encoding(b, scale, zero_point), x.codes.dtype)


@handles("quantized::add quantized::add_relu")
def add(b: AtenBuilder, x: Quantized, y: Quantized, scale: float, zero_point: int) -> Quantized:
    total = dequantize(b, x) + dequantize(b, y)
    total = c.relu(b, total) if b.operator.endswith("relu") else total
    return _quantized(b, total, _encoding(b, scale, zero_point), x.codes.dtype)


@handles("glow::unpacked_quantized_linear")
@handles("fb::quantized_linear_unpacked_weight fb::quantized_linear_unpacked_weight_v2")
def linear(
    b: AtenBuilder,
    x: Quantized,
    weight: Quantized,
    bias: Value | None,
    scale: float | Value,
    zero_point: int | Value,
) -> Quantized:
    y = c.linear(b, dequantize(b, x), dequantize(b, weight), bias)
    return _quantized(b, y, _encoding(b, scale, zero_point), np.dtype(np.uint8))


@handles("glow::unpacked_quantized_linear")
@handles("fb::quantized_linear_unpacked_weight fb::quantized_linear_unpacked_weight_v2")
def linear_of_bare_codes(b: AtenBuilder, x: Tensor, weight: Tensor, *_: Any) -> Quantized:
    require(x.rank and weight.rank == 2, f"cannot multiply {x} by {weight}")
    b.walk.object_to("the scales of its operands are not known")
    spec = TensorSpec((*x.shape[:-1], weight.shape[0]), np.uint8)
    return Quantized(b.placeholder(spec), Encoding(1, 0))


@handles("fake_quantize_per_tensor_affine")
def fake_quantize(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, low: int, high: int
) -> Value:
    step, zero = (converted(b, parameter, x.dtype) for parameter in (scale, zero_point))
    return (b.clamp(b.round(x * (1 / step)) + zero, low, high) - zero) * step
