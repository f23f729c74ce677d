"""Quantization, and products of 8-bit codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.blocks import Blocks
from netkiln.dialect.ops.checks import broadcast_shape, common_shape, is_one, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.arguments import Pack
from netkiln.importers.onnx.data import Nibbles
from netkiln.importers.onnx.handlers.convolution import geometry
from netkiln.importers.onnx.registry import handles
from netkiln.support import DType, Shape, bits_of, is_fixed, is_float, is_integer, require

# Takes both factors and their known zero points.
Product: TypeAlias = Callable[[Value, Value, int, tuple[int, ...]], Value]


def _spread(b: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Shapes a scale or a zero point of the tensor, of an axis or of blocks to broadcast."""
    if block_size > 0 and parameter.rank == x.rank:
        blocks = np.arange(x.shape[normalize_axis(axis, x.rank)]) // block_size
        require(
            parameter.shape[axis] == blocks.max(initial=-1) + 1, f"{parameter} does not fit {x}"
        )
        return b.gather(parameter, blocks, axis)
    if is_one(parameter.size):
        return b.reshape(parameter, ())
    common_shape(
        parameter.shape,
        [x.shape[normalize_axis(axis, x.rank)]],
        f"{parameter} does not fit axis {axis} of {x}",
    )
    return b.along(parameter, axis, x.rank)


@handles("QuantizeLinear", "com.microsoft.QuantizeLinear", widens_halves=False)
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
) -> Value:
    if zero_point is None:
        zero_point = b.constant(0, np.uint8 if output_dtype is None else output_dtype)
    scale, zero = (_spread(b, parameter, x, axis, block_size) for parameter in (scale, zero_point))
    dtype = precision if precision is not None else scale.dtype
    x, scale = (b.cast(v, dtype if is_float(dtype) else np.float32) for v in (x, scale))
    if x.dtype != np.float32:
        x, scale = b.cast(x / scale, np.float32), b.constant(1, np.float32)
    require(is_integer(zero.dtype), f"cannot quantize to {zero.dtype}")
    if bits_of(zero.dtype) == 8:
        return b.emit(ops.Quantize(x, scale, zero))
    limits = np.iinfo(zero.dtype)
    codes = b.round(x / scale) + b.cast(zero, np.float32)
    return b.cast(b.clamp(codes, limits.min, limits.max), zero.dtype)


@handles("DequantizeLinear", "com.microsoft.DequantizeLinear", widens_halves=False)
def dequantize(
    b: Builder,
    x: Value | Nibbles,
    scale: Value,
    zero_point: Value | Nibbles | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    x = x.widened if isinstance(x, Nibbles) else x
    zero = zero_point.widened if isinstance(zero_point, Nibbles) else zero_point
    parameters = b.cast(scale, np.float32), b.constant(0, x.dtype) if zero is None else zero
    if block_size > 0 and (blocks := _stored_blocks(x, *parameters, axis, block_size)):
        y = blocks.emit(b)
    else:
        y = b.emit(ops.Dequantize(x, *(_spread(b, p, x, axis, block_size) for p in parameters)))
    return b.cast(y, scale.dtype if output_dtype is None else output_dtype)


def _stored_blocks(x: Value, scale: Value, zero: Value, axis: int, block: int) -> Blocks | None:
    codes, scales, zeros = x.constant, scale.constant, zero.constant
    if codes is None or scales is None or zeros is None or not x.size or scale.rank != x.rank:
        return None
    if (
        x.dtype not in (np.int8, np.uint8)
        or zero.dtype != x.dtype
        or zero.shape not in ((), scale.shape)
    ):
        return None
    axis = normalize_axis(axis, x.rank)
    return Blocks.of_bytes(codes, scales, zeros, axis, min(block, x.shape[axis]))


@handles("DynamicQuantizeLinear")
def quantize_dynamically(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    low = b.minimum(b.reduce("min", x, range(x.rank), keep=False), 0)
    high = b.maximum(b.reduce("max", x, range(x.rank), keep=False), 0)
    scale = b.select(b.equal(high, low), 1, (high - low) / 255)
    zero = b.emit(ops.Quantize(-low, scale, b.constant(0, np.uint8)))
    return b.emit(ops.Quantize(x, scale, zero)), scale, zero


def _sums(
    b: Builder,
    product: Product,
    x: Value,
    weight: Value,
    zero: Value | None,
    weight_zero: Value | None,
    patch: Shape = (),
) -> Value:
    """The zero points broadcast against the result.

    One that the integer ops cannot hold as an attribute multiplies a product with ones instead.
    If every output reads a whole `patch` of the input, those are just the sums of the weights.
    """
    if zero is not None and (zero.constant is None or zero.size > 1):
        ones = (
            b.constant(np.ones(patch, x.dtype))
            if patch and is_fixed(*patch)
            else b.full(x.shape, 1, x.dtype)
        )
        plain, counted = (_sums(b, product, v, weight, None, weight_zero) for v in (x, ones))
        return plain - b.cast(zero, np.int32) * counted
    if weight_zero is not None and (
        weight_zero.constant is None or weight_zero.size > max(weight_zero.shape, default=1)
    ):
        ones = b.full(weight.shape, 1, weight.dtype)
        plain, counted = (_sums(b, product, x, v, zero, None) for v in (weight, ones))
        return plain - b.cast(weight_zero, np.int32) * counted
    return product(x, weight, _listed(zero)[0], _listed(weight_zero))


def _listed(zero: Value | None) -> tuple[int, ...]:
    return (0,) if zero is None else tuple(np.asarray(zero.constant).ravel().tolist())


def _per_row(b: Builder, parameter: Value) -> Value:
    return b.unsqueeze(parameter, 1) if parameter.rank == 1 and parameter.size > 1 else parameter


@handles("ConvInteger")
def integer_conv(
    b: Builder,
    x: Value,
    weight: Value,
    zero: Value | None = None,
    weight_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    def product(x: Value, weight: Value, zero: int, zeros: tuple[int, ...]) -> Value:
        return b.emit(
            ops.QuantizedConv(x, weight, input_zero_point=zero, weight_zero_points=zeros, **fields)
        )

    zero = None if zero is None else b.reshape(zero, ())
    weight_zero = None if weight_zero is None else b.along(weight_zero, 1, x.rank)
    fields = geometry(x, weight, **attributes)
    window = fields["window"]
    if zero is not None and zero.constant is None and window.is_padded:  # with the zero point
        x = b.pad(x - zero, [(0, 0), *window.padding[:-1]]) + zero
        fields["window"] = window.unpadded()
    patch = 1, x.shape[1], *(axis.span for axis in window.axes)
    return _sums(b, product, x, weight, zero, weight_zero, patch)


@handles("MatMulInteger")
def integer_matmul(
    b: Builder, x: Value, weight: Value, zero: Value | None = None, weight_zero: Value | None = None
) -> Value:
    def product(x: Value, weight: Value, zero: int, zeros: tuple[int, ...]) -> Value:
        if weight.rank > 2:
            batch = broadcast_shape(x.shape[:-2], weight.shape[:-2])
            x, weight = (b.broadcast(v, batch + v.shape[-2:]) for v in (x, weight))
        return b.emit(
            ops.QuantizedMatmul(x, weight, input_zero_point=zero, weight_zero_points=zeros)
        )

    rows = b.with_rank(x, max(x.rank, 2))
    columns = b.unsqueeze(weight, 1) if weight.rank == 1 else weight
    zero = None if zero is None else _per_row(b, zero)
    row = (*[1] * (rows.rank - 1), rows.shape[-1])
    sums = _sums(b, product, rows, columns, zero, weight_zero, row)
    return b.reshape(sums, sums.shape[:-2] + x.shape[-2:-1] + weight.shape[1:][-1:])


def requantized(
    b: Builder, sums: Value, scales: Sequence[Value], scale: Value, zero: Value
) -> Value:
    """`scales` are those of the factors."""
    multiplier = c.product(b.cast(s, np.float32) for s in scales) / b.cast(scale, np.float32)
    multiplier = (
        b.reshape(multiplier, ()) if multiplier.size == 1 else b.with_rank(multiplier, sums.rank)
    )
    return b.emit(ops.Requantize(sums, multiplier, b.reshape(zero, ()), "float"))


@dataclass(frozen=True)
class Encoded(Pack):
    """Three inputs in a row."""

    codes: Value
    scale: Value
    zero: Value | None

    is_prefixed = True

    def decoded(self, b: Builder) -> Value:
        return dequantize(b, self.codes, self.scale, self.zero)


@handles("QLinearConv", widens_halves=False)
def linear_conv(
    b: Builder,
    x: Encoded,
    weight: Encoded,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    sums = integer_conv(b, x.codes, weight.codes, x.zero, weight.zero, **attributes)
    scales = x.scale, b.along(weight.scale, 1, sums.rank)
    return requantized(b, c.with_bias(b, sums, bias), scales, scale, zero)


@handles("QLinearMatMul", widens_halves=False)
def linear_matmul(b: Builder, x: Encoded, weight: Encoded, scale: Value, zero: Value) -> Value:
    sums = integer_matmul(b, x.codes, weight.codes, x.zero, weight.zero)
    return requantized(b, sums, [_per_row(b, x.scale), weight.scale], scale, zero)
