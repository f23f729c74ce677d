"""Int8 operators without weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape
from netkiln.dialect.ops.detection import CODE_WEIGHT_UNIT
from netkiln.importers import compositions as c
from netkiln.importers.caffe2 import quantization
from netkiln.importers.caffe2.blobs import Blob, Int8
from netkiln.importers.caffe2.handlers import convolution, detection, fills, images, lookups, shapes
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.quantization import (
    UINT8,
    as_result,
    is_dnnlowp,
    requantize,
    result_parameters,
    unsigned,
)
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.importers.caffe2.windows import layout_of
from netkiln.support import Array, require

Move = Callable[[Builder, Node], Value | Sequence[Value]]


def _resize_nearest(b: Builder, node: Node) -> Value:
    """`output_size` stands for the whole-number scales that fit in it."""
    x, size = node.input(0, rank=4), node.ints("output_size", [])
    require(
        len(size) in (0, 2) and x.size > 0, "expected an image, and a height and width to reach"
    )
    scales = [wanted // given for wanted, given in zip(size, x.shape[1:3], strict=False)]
    return images.nearest(b, x, "NHWC", scales or images.scales_of(node))


def _slice(b: Builder, node: Node) -> Value:
    if not node.has("dim"):
        return shapes.slice_(b, node)
    return shapes.cut(
        b, node.input(0), node.int("dim"), node.int("start_idx", 0), node.int("end_idx", -1)
    )


# These do to codes what their float namesakes do to numbers, and keep the input's scale.
_MOVES: dict[str, Move] = {
    "Int8BatchPermutation": lookups.batch_permutation,
    "Int8ChannelShuffle": shapes.channel_shuffle,
    "Int8Flatten": shapes.flatten,
    "Int8MaxPool": convolution.max_pool,
    "Int8MaxPoolRelu": convolution.max_pool,
    "Int8Reshape": shapes.reshape,
    "Int8ResizeNearest": _resize_nearest,
    "Int8Slice": _slice,
    "Int8Transpose": shapes.transpose,
}


@handles("Int8GivenTensorFill", "Int8GivenIntTensorFill")
def given_codes(b: Builder, node: Node) -> Int8:
    if node.type == "Int8GivenTensorFill":
        codes: Array = np.frombuffer(node.argument("values", "s"), UINT8)
    else:
        codes = np.asarray(node.argument("values", "ints")).astype(np.int32)
    scale, zero_point = np.float32(node.float("Y_scale", 1)), node.int("Y_zero_point", 0)
    return Int8(b.constant(fills.shaped(node, codes)), np.array([scale]), np.array([zero_point]))


@handles("Int8Quantize")
def quantize(b: Builder, node: Node) -> Int8:
    return quantization.quantize(b, node, *node.inputs(1))


@handles("Int8Dequantize")
def dequantize(b: Builder, node: Node) -> Value:
    return quantization.dequantize(b, node.int8(0))


@handles_each(_MOVES, side_outputs=True)
def move_codes(move: Move, b: Builder, node: Node) -> list[Blob]:
    x = node.int8(0)
    moved = move(b, node.rebound({0: x.codes}))
    codes, *others = [moved] if isinstance(moved, Value) else moved
    if node.type.endswith("Relu"):
        codes = b.maximum(codes, x.zero_point)
    return [replace(x, codes=codes), *others]


@handles("Int8Concat", side_outputs=True)
def concat(b: Builder, node: Node) -> list[Blob]:
    """The default engine copies codes whatever their scales. DNNLOWP rescales them."""
    parts = [unsigned(b, node.int8(position)) for position in range(max(node.input_count, 1))]
    if not is_dnnlowp(node):
        axis = node.int("axis", node.order.index("C") if node.has("order") else 0)
        return [replace(parts[0], codes=b.concat([part.codes for part in parts], axis))]
    parts = [_rescaled(b, node, part) for part in parts]
    codes, sizes = shapes.concat(b, node.rebound(dict(enumerate(part.codes for part in parts))))
    return [replace(parts[0], codes=codes), sizes]


def _rescaled(b: Builder, node: Node, x: Int8) -> Int8:
    scale, zero_point = result_parameters(node)
    if (scale, zero_point) == (x.scale, x.zero_point):
        return x
    return _looked_up(b, node, x, lambda steps: steps * (x.scale / scale))


def _looked_up(b: Builder, node: Node, x: Int8, function: Callable[[Array], Array]) -> Int8:
    """Tabulates a function from steps above the input's zero point to steps above the result's."""
    with np.errstate(over="ignore"):
        steps = np.rint(function(np.arange(256, dtype=np.float32) - x.zero_point))
    table = np.clip(steps + result_parameters(node)[1], 0, 255)
    return as_result(b, node, b.gather(b.constant(table, UINT8), x.codes))


@handles("Int8Relu")
def relu(b: Builder, node: Node) -> Int8:
    """With a scale of its own, where the default engine aborts, it rescales as Glow does."""
    x = unsigned(b, node.int8(0))
    if node.has("Y_scale") and not is_dnnlowp(node):
        x = _rescaled(b, node, x)
    return replace(x, codes=b.maximum(x.codes, x.zero_point))


@handles("Int8LeakyRelu")
def leaky_relu(b: Builder, node: Node) -> Int8:
    x, alpha = unsigned(b, node.int8(0)), node.float("alpha", 0.01)
    ratio = x.scale / result_parameters(node)[0]
    return _looked_up(b, node, x, lambda n: np.where(n < 0, n * ratio * alpha, n * ratio))


@handles("Int8Sigmoid")
def sigmoid(b: Builder, node: Node) -> Int8:
    require(not is_dnnlowp(node), "DNNLOWP's approximation is not supported; drop the engine")
    x, scale = unsigned(b, node.int8(0)), result_parameters(node)[0]
    return _looked_up(b, node, x, lambda steps: (1 / scale) / (1 + np.exp(-x.scale * steps)))


@handles("Int8Softmax")
def softmax(b: Builder, node: Node) -> Int8:
    """Looks integer exponentials up, and divides by their sum."""
    scale, zero_point = result_parameters(node)
    require(scale * 256 == 1 and not zero_point, "it must have Y_scale 1/256 and Y_zero_point 0")
    x = unsigned(b, node.int8(0))
    rows = c.as_matrix(b, x.codes, 1)
    peak = min((2**32 - 1) / max(rows.shape[1], 1), 2**23 - 1)
    table = b.constant(np.rint(peak * np.exp(-np.arange(256) * float(x.scale))), np.uint32)
    powers = b.gather(table, b.reduce("max", rows, [1]) - rows)
    sums = b.reduce("sum", powers, [1])
    codes = b.cast(b.minimum((powers * 256 + sums / 2) / sums, 255), UINT8)
    return as_result(b, node, b.reshape(codes, x.codes.shape))


@handles("Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu")
def add(b: Builder, node: Node) -> Int8:
    require(node.input_count == 2, "it takes two inputs")
    lhs, rhs = (unsigned(b, node.int8(position)) for position in (0, 1))
    common_shape(lhs.codes.shape, rhs.codes.shape, f"{lhs.codes} and {rhs.codes} differ in shape")
    if is_dnnlowp(node):  # this engine itself adds in float
        return quantization.quantize(b, node, _fused_sum(b, lhs, rhs))
    scale, zero_point = result_parameters(node)
    ratios = float(lhs.scale / scale), float(rhs.scale / scale)
    zero_points = lhs.zero_point, rhs.zero_point, zero_point
    return as_result(b, node, b.emit(ops.QuantizedAdd(lhs.codes, rhs.codes, ratios, zero_points)))


def _fused_sum(b: Builder, lhs: Int8, rhs: Int8) -> Value:
    """Two fused multiply-adds in float32, whose products float64 holds exactly."""
    offset = -lhs.zero_point * float(lhs.scale) - float(rhs.zero_point * rhs.scale)
    total = b.constant(offset, np.float32)
    for x in lhs, rhs:
        exact = b.cast(x.codes, np.float64) * float(x.scale) + b.cast(total, np.float64)
        total = b.cast(exact, np.float32)
    return total


@handles("Int8AveragePool", "Int8AveragePoolRelu")
def average_pool(b: Builder, node: Node) -> Int8:
    """The default engine counts padding, unlike DNNLOWP and AveragePool."""
    x, scale = unsigned(b, node.int8(0)), result_parameters(node)[0]
    window, layout = convolution.pool_window(node, x.codes), layout_of(node, x.codes)
    pool = ops.Pool(b.cast(x.codes, np.int32) - x.zero_point, "sum", window=window, layout=layout)
    if is_dnnlowp(node):
        multipliers = x.scale / scale / pool.cell_counts().astype(np.float32)
        return requantize(b, node, b.emit(pool), b.constant(multipliers), "float")
    multiplier = x.scale / (scale * math.prod(window.size))
    return requantize(b, node, b.emit(pool), b.constant(multiplier), "fixed")


@handles("Int8RoIAlign")
def roi_align(b: Builder, node: Node) -> Int8:
    """A sample outside the image counts as code 0, not as the number 0."""
    x, scale = unsigned(b, node.int8(0)), result_parameters(node)[0]
    sums, counts = detection.sample_regions(
        b, node, x.codes, node.order if node.has("order") else "NHWC"
    )
    sums -= b.cast(counts, np.int32) * (x.zero_point * CODE_WEIGHT_UNIT)
    return requantize(
        b, node, sums, float(x.scale) / float(scale) / CODE_WEIGHT_UNIT / counts, "fixed_twice"
    )
