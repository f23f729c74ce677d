"""The quantization of PT2E, which rounds around float operators. Passes make those integer."""

from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers.arguments import fitted
from netkiln.importers.aten.arguments import Operand, adapted
from netkiln.importers.aten.promotion import converted, promoted
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.registry import handles
from netkiln.support import DType, bits_of, is_integer, require

Limit: TypeAlias = int | Value
_FLOAT = np.dtype(np.float32)


def _in_namespace(*names: str) -> list[str]:
    return [f"quantized_decomposed::{name}" for name in names]


def _within(b: Builder, x: Value, low: Limit, high: Limit, dtype: DType) -> Value:
    """Codes of this type, from what is whole already."""
    require(is_integer(dtype), f"codes must be integers, not {dtype}")
    limits = np.iinfo(dtype)
    for limit, extreme, bound in (low, limits.min, b.maximum), (high, limits.max, b.minimum):
        if x.dtype != dtype or isinstance(limit, Value) or limit != extreme:
            x = bound(x, b.reshape(converted(b, limit, x.dtype), ()))
    return b.cast(x, dtype)


def _encoded(
    b: Builder, x: Value, scale: Value, zero: Value, low: Limit, high: Limit, dtype: DType
) -> Value:
    x = b.cast(x, _FLOAT)
    if bits_of(dtype) == 8 and is_integer(dtype) and scale.dtype == _FLOAT:
        x, scale, zero = b.aligned(x, scale, b.cast(zero, dtype))
        return _within(b, b.emit(ops.Quantize(x, scale, zero, by_inverse=True)), low, high, dtype)
    steps = b.round(b.cast(x, scale.dtype) * (1 / scale))
    return _within(b, b.cast(steps + b.cast(zero, scale.dtype), np.float64), low, high, dtype)


def _decoded(b: Builder, codes: Value, scale: Value, zero: Value, dtype: DType | None) -> Value:
    operands = b.aligned(codes, b.cast(scale, _FLOAT), b.cast(zero, codes.dtype))
    return b.cast(b.emit(ops.Dequantize(*operands)), _FLOAT if dtype is None else dtype)


def _single(b: Builder, scale: Operand, zero: Operand) -> list[Value]:
    pairs = (scale, _FLOAT), (zero, np.dtype(np.int64))
    return [b.reshape(converted(b, x, dtype), ()) for x, dtype in pairs]


@handles(*_in_namespace("quantize_per_tensor"))
def quantize(
    b: Builder, x: Value, scale: Operand, zero: Operand, low: Limit, high: Limit, dtype: DType
) -> Value:
    step, offset = _single(b, scale, zero)
    exact = b.reshape(converted(b, scale, np.dtype(np.float64)), ())
    if exact.constant is None or exact.constant != step.constant:  # PyTorch inverts it in float64
        x, step = b.cast(x, _FLOAT) * b.cast(1 / exact, _FLOAT), b.constant(1, _FLOAT)
    return _encoded(b, x, step, offset, low, high, dtype)


@handles(*_in_namespace("dequantize_per_tensor"))
def dequantize(
    b: Builder,
    codes: Value,
    scale: Operand,
    zero: Operand,
    low: Limit,
    high: Limit,
    code_dtype: DType,
    dtype: DType | None,
) -> Value:
    step, offset = _single(b, scale, zero)
    return _decoded(b, codes, step, offset, dtype)


def _by_channel(b: Builder, x: Value, axis: int, scales: Value, zeros: Value | None) -> list[Value]:
    given = scales, b.constant(0, np.int64) if zeros is None else zeros
    return [b.along(each, normalize_axis(axis, x.rank), x.rank) for each in given]


@handles(*_in_namespace("quantize_per_channel"))
def quantize_channels(
    b: Builder, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, dtype: DType
) -> Value:
    steps, offsets = _by_channel(b, x, axis, scales, zeros)
    return _encoded(b, x, steps, offsets, low, high, dtype)


@handles(*_in_namespace("dequantize_per_channel"))
def dequantize_channels(
    b: Builder,
    codes: Value,
    scales: Value,
    zeros: Value | None,
    axis: int,
    low: int,
    high: int,
    code_dtype: DType,
    dtype: DType | None,
) -> Value:
    steps, offsets = _by_channel(b, codes, axis, scales, zeros)
    return _decoded(b, codes, steps, offsets, dtype)


def _in_groups(b: Builder, x: Value, scales: Value, zeros: Value | None) -> list[Value]:
    """Each scale is for a row of the first result."""
    zeros = b.full(scales.shape, 0, np.int64) if zeros is None else zeros
    require(x.rank and scales.rank, problem := f"{scales} are no scales for {x}")
    require(scales.shape[-1] > 0, problem)
    rows = b.reshape(x, (scales.size, x.shape[-1] // scales.shape[-1]))
    return [rows, *(b.reshape(each, (scales.size, 1)) for each in (scales, zeros))]


@handles(*_in_namespace("quantize_per_token", "quantize_per_channel_group"))
def quantize_groups(
    b: ExportBuilder,
    x: Value,
    scales: Value,
    zeros: Value,
    low: int,
    high: int,
    dtype: DType,
    size: int | None = None,
) -> Value:
    """Here the zero point is added before rounding, and may be a float."""
    rows, steps, offsets = promoted(b, *_in_groups(b, x, scales, zeros))
    codes = _within(b, b.round(rows * (1 / steps) + offsets), low, high, dtype)
    return b.reshape(codes, x.shape)


@handles(*_in_namespace("dequantize_per_token", "dequantize_per_channel_group"))
def dequantize_groups(
    b: ExportBuilder, codes: Value, scales: Value, zeros: Value | None, *rest: Any
) -> Value:
    rows, steps, offsets = _in_groups(b, codes, scales, zeros)
    dtype = fitted(rest[-1], DType, adapted)
    if is_integer(offsets.dtype):
        return b.reshape(_decoded(b, rows, steps, offsets, dtype), codes.shape)
    rows, steps, offsets = promoted(b, rows, steps, offsets)
    return b.reshape(b.cast((rows - offsets) * steps, dtype), codes.shape)


def _range_with_zero(b: Builder, x: Value, axes: range) -> tuple[Value, Value]:
    x = b.cast(x, _FLOAT)
    return b.minimum(b.reduce("min", x, axes), 0), b.maximum(b.reduce("max", x, axes), 0)


@handles(*_in_namespace("choose_qparams", "choose_qparams_symmetric"))
def choose(
    b: ExportBuilder, x: Value, low: int, high: int, epsilon: float, dtype: DType
) -> list[Value]:
    least, most = (b.reshape(end, [1]) for end in _range_with_zero(b, x, range(x.rank)))
    if b.operator.endswith("symmetric"):
        scale = b.maximum(b.maximum(-least, most) / ((high - low) / 2), epsilon)
        zero = b.full((1,), 128 * (dtype == np.uint8), np.int64)
    else:
        scale = b.maximum((most - least) / (high - low), epsilon)
        zero = b.clamp(low - b.round(least / scale), low, high)
    return [b.cast(scale, np.float64), b.cast(zero, np.int64)]


@handles(*_in_namespace("choose_qparams_per_token_asymmetric"))
@handles(*_in_namespace("_choose_qparams_per_token_asymmetric_impl"))
def choose_ranges_by_token(b: Builder, x: Value, dtype: DType) -> list[Value]:
    (least, most), low, high = _range_with_zero(b, x, range(x.rank - 1, x.rank)), -128, 127
    scales = b.maximum((most - least) / (high - low), float(np.finfo(_FLOAT).eps))
    least, most = least / scales, most / scales
    zeros = b.select((low + least) + (high + most) > 0, low - least, high - most)
    return [b.cast(scales, np.float64), b.cast(b.round(b.clamp(zeros, low, high)), np.int64)]
