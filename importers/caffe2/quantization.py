"""What the Int8 operators share: their engines, and the way into and out of codes."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers.caffe2.blobs import Int8
from netkiln.importers.caffe2.node import Node
from netkiln.support import DType, require

UINT8: DType = np.dtype(np.uint8)
_DNNLOWP_RELUS = "Int8ConvRelu", "Int8FCRelu", "Int8SumRelu"


def is_dnnlowp(node: Node) -> bool:
    """Whether the operator asks for the server engine, rather than the default, QNNPACK."""
    require(node.engine in ("", "DNNLOWP"), f"the engine {node.engine} is not supported")
    require(not node.engine or not node.string("followed_by", ""), "`followed_by` is not supported")
    return bool(node.engine)


def result_parameters(node: Node) -> tuple[np.float32, int]:
    require(
        node.has("Y_scale") or not is_dnnlowp(node),
        "without Y_scale, DNNLOWP picks a scale as it runs; calibrate the net first",
    )
    scale, zero_point = np.float32(node.float("Y_scale", 1)), node.int("Y_zero_point", 0)
    require(
        0 < scale < np.inf and 0 <= zero_point <= 255, "Y_scale or Y_zero_point is out of range"
    )
    if zero_point and is_dnnlowp(node) and node.type in _DNNLOWP_RELUS:
        return scale * (255 - zero_point) / 255, 0  # it spends no codes on negative numbers
    return scale, zero_point


def as_result(b: Builder, node: Node, codes: Value) -> Int8:
    """Gives codes the operator's scale, and applies the ReLU in its name."""
    scale, zero_point = result_parameters(node)
    if node.type.endswith("Relu") and "Leaky" not in node.type:
        codes = b.maximum(codes, zero_point)
    return Int8(codes, np.array([scale]), np.array([zero_point]))


def unsigned(b: Builder, x: Int8) -> Int8:
    """The same numbers in uint8 codes. Only a net's own shape info can declare signed ones."""
    if x.codes.dtype == np.int8:
        return Int8(b.cast(x.codes, UINT8) + 128, x.scales, x.zero_points + 128)
    require(x.codes.dtype == UINT8, f"expected 8-bit codes, not {x.codes}")
    return x


def quantize(b: Builder, node: Node, x: Value) -> Int8:
    scale, zero_point = result_parameters(node)
    parameters = b.constant(scale), b.constant(zero_point, UINT8)
    return as_result(b, node, b.emit(ops.Quantize(x, *parameters, offset_first=is_dnnlowp(node))))


def dequantize(b: Builder, x: Int8) -> Value:
    zero_point = b.constant(x.zero_point, x.codes.dtype)
    return b.emit(ops.Dequantize(x.codes, b.constant(x.scale), zero_point))


def requantize(
    b: Builder, node: Node, sums: Value, multiplier: Value, rounding: ops.Rounding
) -> Int8:
    zero_point = b.constant(result_parameters(node)[1], UINT8)
    return as_result(b, node, b.emit(ops.Requantize(sums, multiplier, zero_point, rounding)))
