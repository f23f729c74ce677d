"""Int8 convolutions and fully connected layers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.blobs import COMPANION_SUFFIXES, Blob, Int8, plain, tensor_of
from netkiln.importers.caffe2.handlers.convolution import conv_geometry, transposed_geometry
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.quantization import (
    is_dnnlowp,
    requantize,
    result_parameters,
    unsigned,
)
from netkiln.importers.caffe2.registry import handles
from netkiln.support import NetkilnError, is_float, quoted, require


@handles("Int8Conv", "Int8ConvRelu")
def conv(b: Builder, node: Node) -> Blob:
    x, weights = unsigned(b, node.int8(0)), unsigned(b, node.int8(1))
    geometry = conv_geometry(node, x.codes, weights.codes)
    if node.flag("quantize_groupwise") and geometry["groups"] > 1:
        weights = _with_loaded_scales(node, weights)
    weights = _per_channel(weights, weights.codes.shape[0])
    sums = b.emit(ops.QuantizedConv(x.codes, weights.codes, **geometry, **_zeros(x, weights)))
    return _finish(b, node, sums, x, weights, node.channel_axis(sums))


@handles("Int8ConvTranspose")
def conv_transpose(b: Builder, node: Node) -> Blob:
    x, weights = unsigned(b, node.int8(0)), unsigned(b, node.int8(1))
    attributes = transposed_geometry(node, x.codes, weights.codes) | _zeros(x, weights)
    sums = b.emit(ops.QuantizedConvTranspose(x.codes, weights.codes, **attributes))
    return _finish(b, node, sums, x, weights, node.channel_axis(sums))


@handles("Int8FC", "Int8FCRelu")
def fully_connected(b: Builder, node: Node) -> Blob:
    weights = unsigned(b, node.int8(1))
    matrix = c.as_matrix(b, weights.codes, node.axis(weights.codes.rank, 1, "axis_w"))
    weights = _per_channel(replace(weights, codes=b.transpose(matrix, [1, 0])), matrix.shape[0])
    if node.flag("dequantize_output") and isinstance(node.blob(0), Value) and not is_dnnlowp(node):
        return _with_dynamic_scales(b, node, weights)
    x = unsigned(b, node.int8(0))
    rows = _rows(b, node, x.codes, depth=matrix.shape[1])
    sums = b.emit(ops.QuantizedMatmul(rows, weights.codes, **_zeros(x, weights)))
    return _finish(b, node, sums, x, weights, axis=-1)


def _rows(b: Builder, node: Node, x: Value, depth: int) -> Value:
    """The default engine ignores `axis`. Where it would then abort, Glow's use of it applies."""
    ignored = not is_dnnlowp(node) and math.prod(x.shape[1:]) == depth
    axis = 1 if ignored else node.axis(x.rank, 1)
    require(axis, "`axis` must leave a batch axis")
    return b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))


def _with_dynamic_scales(b: Builder, node: Node, weights: Int8) -> Value:
    """Glow's meaning for a float input: each row gets a symmetric scale of its own."""
    x = b.cast(_rows(b, node, node.input(0), depth=weights.codes.shape[0]), np.float32)
    reach = b.maximum(b.reduce("min", x, [-1]) / -128, b.reduce("max", x, [-1]) / 127)
    scale = b.select(reach > 0, reach, 1)
    codes = b.emit(ops.Quantize(x, scale, b.constant(0, np.int8)))
    zeros: dict[str, Any] = {
        "input_zero_point": 0,
        "weight_zero_points": tuple(weights.zero_points.tolist()),
    }
    sums = b.emit(ops.QuantizedMatmul(codes, weights.codes, **zeros))
    result = b.cast(sums, np.float32) * (scale * weights.scales) + b.cast(node.input(2), np.float32)
    return b.cast(result, node.input(0).dtype)


def _with_loaded_scales(node: Node, weights: Int8) -> Int8:
    names = [node.operator.inputs[1] + suffix for suffix in COMPANION_SUFFIXES]
    if not any(name in node.workspace for name in names):
        return weights
    scales, offsets = (
        plain(node.workspace[n], n).constant if n in node.workspace else None for n in names
    )
    if scales is None or offsets is None or scales.size != offsets.size:
        raise NetkilnError(f"the init net must fill {quoted(names)} with equally many values")
    # Glow's offsets are for signed codes.
    return Int8(weights.codes, scales.ravel().astype(np.float32), offsets.ravel().astype(int) + 128)


def _per_channel(weights: Int8, channels: int) -> Int8:
    """Repeats the parameters of a group for each of its channels."""
    count = weights.scales.size
    require(count and channels % count == 0, f"{count} scales do not fit {channels} channels")
    repeats = 1 if count == 1 else channels // count
    return Int8(weights.codes, weights.scales.repeat(repeats), weights.zero_points.repeat(repeats))


def _zeros(x: Int8, weights: Int8) -> dict[str, Any]:
    zero_points = tuple(weights.zero_points.tolist())
    return {"input_zero_point": x.zero_point, "weight_zero_points": zero_points}


def _finish(b: Builder, node: Node, sums: Value, x: Int8, weights: Int8, axis: int) -> Blob:
    """Adds the bias, whose own scale Caffe2 ignores, and rounds by the engine's rule."""

    def per_channel(values: Value) -> Value:
        require(
            values.size in (1, sums.shape[axis]), f"expected {sums.shape[axis]} values: {values}"
        )
        return b.reshape(values, []) if values.size == 1 else b.along(values, axis, sums.rank)

    scales = x.scale * weights.scales
    step = per_channel(b.constant(scales))
    bias = node.blob(2) if node.input_count > 2 else b.constant(0, np.int32)
    bias = per_channel(tensor_of(bias, "bias"))
    if node.flag("dequantize_output") and node.type == "Int8FC":
        if is_float(bias.dtype):
            return b.cast(sums, np.float32) * step + bias
        # DNNLOWP leaves an int32 bias out of a dequantized result.
        return b.cast(sums if is_dnnlowp(node) else sums + bias, np.float32) * step
    sums += b.cast(b.round(bias / step), np.int32) if is_float(bias.dtype) else bias
    multipliers = scales / result_parameters(node)[0]
    # The default engine aborts on a multiplier of 1 or more, for which Glow rounds a float.
    in_float = is_dnnlowp(node) or multipliers.max() >= 1
    rounding: ops.Rounding = "float" if in_float else "fixed_twice"
    return requantize(b, node, sums, per_channel(b.constant(multipliers)), rounding)
