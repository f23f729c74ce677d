"""Tensors quantized with one scale, and their arithmetic."""

from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Operand, Quantized
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.dtypes import QUANTIZED_BY_CODE
from netkiln.importers.aten.promotion import converted
from netkiln.importers.aten.quantization import (
    StoredCodes,
    decoded,
    encoded,
    encoding_of,
    from_steps,
    in_steps,
    with_fused_relu,
    zero_code,
)
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Encoding, Tensor
from netkiln.support import NetkilnError, TensorSpec, is_float, require


@handles("quantize_per_tensor fb::quantize_per_tensor")
def quantize(
    b: AtenBuilder, x: Value, scale: float | Value, zero_point: int | Value, code: int
) -> Quantized:
    require(code in QUANTIZED_BY_CODE, "only quint8 and qint8 are supported")
    to = encoding_of(b, scale, zero_point)
    step, zero = b.constant(to.scale, np.float32), zero_code(b, to, QUANTIZED_BY_CODE[code])
    return Quantized(b.emit(ops.Quantize(x, step, zero, offset_first=True)), to)


@handles("dequantize")
def dequantize(b: Builder, x: Quantized | StoredCodes | Tensor) -> Value:
    if isinstance(x, StoredCodes):
        return b.constant((x.codes.astype(np.int32) - x.zero_points) * x.scales, np.float32)
    return b.cast(x.value, np.float32) if isinstance(x, Tensor) else decoded(b, x)


@handles("int_repr")
def codes(b: Builder, x: Quantized) -> Value:
    return x.codes


@handles("q_scale q_zero_point")
def parameter(b: AtenBuilder, x: Quantized) -> float:
    return x.encoding.scale if b.operator == "q_scale" else x.encoding.zero_point


@handles("relu")
def relu(b: AtenBuilder, x: Quantized) -> Quantized:
    return with_fused_relu(b, x)


@handles("quantized::mul quantized::mul_relu")
def multiply(
    b: AtenBuilder, x: Quantized, y: Quantized, scale: float | Value, zero_point: int | Value
) -> Quantized:
    products = c.product(b.cast(q.codes, np.int32) - q.encoding.zero_point for q in (x, y))
    to = encoding_of(b, scale, zero_point)
    ratio = np.float32(x.encoding.scale) * np.float32(y.encoding.scale) / np.float32(to.scale)
    op = ops.Requantize(products, b.constant(ratio), zero_code(b, to, x.codes.dtype), "float")
    return with_fused_relu(b, Quantized(b.emit(op), to))


@handles("quantized::add quantized::add_relu")
def add(
    b: AtenBuilder, x: Quantized, y: Quantized, scale: float | Value, zero_point: int | Value
) -> Quantized:
    total = decoded(b, x) + decoded(b, y)
    return with_fused_relu(b, encoded(b, total, encoding_of(b, scale, zero_point), x.codes.dtype))


def _known(b: AtenBuilder, number: float | Value) -> float:
    known = b.number(number) if isinstance(number, Value) else number
    if not isinstance(known, int | float) or not np.isfinite(known):
        raise NetkilnError("the number must be known and finite, since it decides the scale")
    return known


@handles("quantized::add quantized::add_relu quantized::add_scalar quantized::add_scalar_relu")
def add_number(b: AtenBuilder, x: Quantized, number: float | Value) -> Quantized:
    """The zero point moves. If it would leave the range of the codes, the scale grows instead."""
    (scale, zero), limits = x.encoding, np.iinfo(x.codes.dtype)
    moved = zero - (shift := round(_known(b, number) / scale))
    if limits.min <= moved <= limits.max:
        return with_fused_relu(b, Quantized(x.codes, Encoding(scale, moved)))
    growth = (max(moved, limits.max) - min(moved, limits.min)) / (limits.max - limits.min)
    to = encoding_of(b, scale * growth, limits.min if moved < limits.min else limits.max)
    return with_fused_relu(b, from_steps(b, (in_steps(b, x) + shift) / growth, to, x.codes.dtype))


@handles("quantized::mul quantized::mul_relu quantized::mul_scalar quantized::mul_scalar_relu")
def multiply_by_number(b: AtenBuilder, x: Quantized, number: float | Value) -> Quantized:
    (scale, zero), factor = x.encoding, _known(b, number)
    if not factor:
        return Quantized(b.full(x.codes.shape, 0, x.codes.dtype), Encoding(1, 0))
    ends = np.iinfo(x.codes.dtype).min + np.iinfo(x.codes.dtype).max
    codes, zero = (x.codes, zero) if factor > 0 else (ends - x.codes, ends - zero)
    return with_fused_relu(b, Quantized(codes, encoding_of(b, scale * abs(factor), zero)))


@handles("cat quantized::cat quantized::cat_relu")
def concat(
    b: AtenBuilder,
    parts: list[Quantized],
    axis: int = 0,
    scale: float | Value | None = None,
    zero_point: int | Value | None = None,
) -> Quantized:
    """What is left out of the result's encoding is the first part's."""
    require(parts, "there is nothing to concatenate")
    given = zip((scale, zero_point), parts[0].encoding, strict=True)
    to = encoding_of(b, *(first if own is None else own for own, first in given))  # type: ignore[arg-type]
    alike = (x if x.encoding == to else encoded(b, decoded(b, x), to, x.codes.dtype) for x in parts)
    return with_fused_relu(b, Quantized(b.concat([x.codes for x in alike], axis), to))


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
    y = c.linear(b, decoded(b, x), decoded(b, weight), bias)
    return encoded(b, y, encoding_of(b, scale, zero_point), np.dtype(np.uint8))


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


@handles("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    b: Builder, x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int
) -> Value:
    """A zero point that is a float is added before the rounding."""
    fits = 0 <= axis < x.rank and scales.shape == zero_points.shape == (x.shape[axis],)
    require(fits, f"expected a scale and a zero point for each cell of axis {axis} of {x}")
    step, zero = (b.along(b.cast(p, x.dtype), axis, x.rank) for p in (scales, zero_points))
    if not is_float(zero_points.dtype):
        return fake_quantize(b, x, step, zero, low, high)
    return (b.clamp(b.round(x * (1 / step) + zero), low, high) - zero) * step
