"""Quantized layers with packed weights. They round as PyTorch's engines for x86 do."""

import math
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first, spatial_axes
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Quantized
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.pooling import in_ranks, spatial_rank
from netkiln.importers.aten.images import on_batch, padded
from netkiln.importers.aten.quantization import (
    PackedWeights,
    StoredCodes,
    encoding_of,
    from_steps,
    with_fused_relu,
)
from netkiln.importers.aten.registry import handles
from netkiln.support import Array, require

_LEAST_DYNAMIC_SCALE = 6.1e-5


def _zero_points(weight: StoredCodes, repeats: int = 1) -> tuple[int, ...]:
    zeros = tuple(weight.zero_points.ravel().tolist())
    return zeros[:1] if len(set(zeros)) == 1 else zeros * repeats


def _products(b: Builder, codes: Value, zero_point: int, weight: StoredCodes) -> Value:
    require(codes.rank and weight.codes.ndim == 2, f"cannot multiply {codes} by its weights")
    op = ops.QuantizedMatmul(
        c.as_matrix(b, codes, -1),
        b.constant(weight.codes.T),
        input_zero_point=zero_point,
        weight_zero_points=_zero_points(weight),
    )
    return b.emit(op)


def _convolved(b: AtenBuilder, x: Quantized, packed: PackedWeights) -> Value:
    rank, weight, groups = spatial_rank(b), packed.stored, packed.groups
    size, is_transposed = weight.codes.shape[-rank:], "transpose" in b.operator
    filter = b.reshape(b.constant(weight.codes), (*weight.codes.shape[:2], *size))
    window = Window(size, packed.strides[-rank:], packed.dilations[-rank:])
    common: dict[str, Any] = {
        "window": padded(window, packed.padding[-rank:]),
        "layout": channels_first(rank),
        "filter_layout": ("IO" if is_transposed else "OI") + spatial_axes(rank),
        "groups": groups,
        "input_zero_point": x.encoding.zero_point,
        "weight_zero_points": _zero_points(weight, groups if is_transposed else 1),
    }

    def layer(images: Value) -> Value:
        if not is_transposed:
            return b.emit(ops.QuantizedConv(images, filter, **common))
        return b.emit(
            ops.QuantizedConvTranspose(images, filter, extra=packed.extra[-rank:], **common)
        )

    return on_batch(b, x.codes, rank, layer)


def _requantized(
    b: AtenBuilder,
    x: Quantized,
    packed: PackedWeights,
    sums: Value,
    axis: int,
    scale: float | Value,
    zero_point: int | Value,
) -> Quantized:
    """The bias is not rounded to the unit of the sums."""
    to = encoding_of(b, scale, zero_point)
    units = np.resize(np.float32(x.encoding.scale) * packed.stored.scales, sums.shape[axis])

    def by_channel(numbers: Array) -> Value:
        return b.along(b.constant(numbers, np.float32), axis, sums.rank)

    totals = b.cast(sums, np.float32)
    if packed.bias is not None:
        totals += by_channel(packed.bias / units)
    steps = totals * by_channel(units / np.float32(to.scale))
    return with_fused_relu(b, from_steps(b, steps, to, x.codes.dtype))


@handles(in_ranks("quantized::conv{}d", "quantized::conv{}d_relu", "quantized::conv_transpose{}d"))
def convolution(
    b: AtenBuilder,
    x: Quantized,
    packed: PackedWeights,
    scale: float | Value,
    zero_point: int | Value,
) -> Quantized:
    sums = _convolved(b, x, packed)
    return _requantized(b, x, packed, sums, -1 - spatial_rank(b), scale, zero_point)


@handles("quantized::linear quantized::linear_relu")
def linear(
    b: AtenBuilder,
    x: Quantized,
    packed: PackedWeights,
    scale: float | Value,
    zero_point: int | Value,
) -> Quantized:
    sums = _products(b, x.codes, x.encoding.zero_point, packed.stored)
    rows, encoding = _requantized(b, x, packed, sums, -1, scale, zero_point)
    return Quantized(b.reshape(rows, (*x.codes.shape[:-1], rows.shape[1])), encoding)


def _finished(b: AtenBuilder, y: Value, packed: PackedWeights) -> Value:
    y = y if packed.bias is None else y + packed.bias
    return c.relu(b, y) if "relu" in b.operator else y


@handles("quantized::linear_dynamic quantized::linear_relu_dynamic")
def dynamic_linear(
    b: AtenBuilder, x: Value, packed: PackedWeights, uses_7_bits: bool = False
) -> Value:
    """The input's codes span its own range, and 0."""
    weight, axes = packed.stored, range(x.rank)
    low = b.minimum(b.reduce("min", x, axes, keep=False), 0)
    high = b.maximum(b.reduce("max", x, axes, keep=False), 0)
    scale = (high - low) / (127 if uses_7_bits else 255)
    scale = b.select(1 / scale < math.inf, scale, 0.1)
    zero = b.emit(ops.Quantize(-low, scale, b.constant(0, np.uint8)))
    scale = b.maximum(scale, _LEAST_DYNAMIC_SCALE)
    codes = b.emit(ops.Quantize(x, scale, zero, offset_first=True))
    columns = (weight.codes.astype(np.int32) - weight.zero_points).sum(-1)
    sums = _products(b, codes, 0, weight) - b.cast(zero, np.int32) * columns
    rows = _finished(b, b.cast(sums, np.float32) * (scale * weight.scales.ravel()), packed)
    return b.reshape(rows, (*x.shape[:-1], rows.shape[1]))


@handles("quantized::linear_dynamic_fp16 quantized::linear_relu_dynamic_fp16")
def half_linear(b: AtenBuilder, x: Value, packed: PackedWeights) -> Value:
    require(isinstance(packed.weight, np.ndarray), "its packed weights are not halves")
    halves = b.constant(np.asarray(packed.weight), np.float16)
    return _finished(b, c.linear(b, x, b.cast(halves, np.float32), None), packed)


@handles("quantized::embedding_byte")
def embedding(b: Builder, packed: PackedWeights, indices: Value, is_pruned: bool = False) -> Value:
    table = packed.stored
    rows = c.checked_indices(b, indices, len(table.codes), wrap=False)
    codes, scales, zeros = (
        b.cast(b.gather(b.constant(part), rows), np.float32)
        for part in (table.codes, table.scales, table.zero_points)
    )
    return (codes - zeros) * scales
