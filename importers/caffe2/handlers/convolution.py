"""Convolution and pooling."""

import math
import operator
from typing import Any

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.caffe2.windows import explicit_pads, image_of, layout_of, per_axis, window_of
from netkiln.support import require, require_all


def conv_geometry(node: Node, x: Value, filter: Value) -> dict[str, Any]:
    """The filter's axes follow the input's order."""
    layout = layout_of(node, x)
    require(filter.rank == x.rank, f"the filter {filter} must have the rank of the input {x}")
    return {
        "window": window_of(node, image_of(node, x), image_of(node, filter)),
        "layout": layout,
        "filter_layout": layout.replace("N", "O").replace("C", "I"),
        "groups": node.count("group", 1),
    }


@handles("Conv", "Conv1D", "Conv2D", "Conv3D")
def conv(b: Builder, node: Node) -> Value:
    x, filter, bias = node.input(0), node.input(1), node.optional_input(2)
    return b.emit(ops.Conv(x, filter, bias=bias, **conv_geometry(node, x, filter)))


@handles("ConvRelu")
def conv_relu(b: Builder, node: Node) -> Value:
    return c.relu(b, conv(b, node))


def transposed_geometry(node: Node, x: Value, filter: Value) -> dict[str, Any]:
    """Under legacy_pad 1 and 2 alike nothing is cropped. Caffe2 has no dilation here."""
    layout, ones = layout_of(node, x), (1,) * (x.rank - 2)
    require(filter.rank == x.rank, f"the filter {filter} must have the rank of the input {x}")
    size, strides = per_axis(node, "kernel", image_of(node, filter)), per_axis(node, "stride", ones)
    extra = per_axis(node, "adj", (0,) * len(ones))
    require(all(map(operator.lt, extra, strides)), "`adj` must be less than the stride")
    return {
        "window": Window(size, strides, ones, *explicit_pads(node, len(ones))),
        "extra": extra,
        "layout": layout,
        "filter_layout": layout.replace("N", "I").replace("C", "O"),
        "groups": node.count("group", 1),
    }


@handles("ConvTranspose")
def conv_transpose(b: Builder, node: Node) -> Value:
    x, filter, bias = node.input(0), node.input(1), node.optional_input(2)
    y = b.emit(ops.ConvTranspose(x, filter, **transposed_geometry(node, x, filter)))
    if bias is None:
        return y
    axis = node.channel_axis(y)
    require(bias.size == y.shape[axis], f"the bias must have {y.shape[axis]} values, not {bias}")
    return c.with_bias(b, y, bias, axis)


def pool_window(node: Node, x: Value) -> Window:
    image = image_of(node, x)
    if node.flag("global_pooling"):
        return Window(image)
    window = window_of(node, image)
    require(not window.dilations, "pooling has no dilation")
    window.output_shape(image)
    for axis, extent in zip(window.axes, image, strict=True):
        last = axis.input_at(axis.positions(extent) - 1, 0)
        touches = axis.before < axis.size, last < extent, extent > 0
        require_all(touches, "a window lies wholly in the padding")
    return window


@handles("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D")
def max_pool(b: Builder, node: Node) -> Value:
    x = node.input(0)
    return b.emit(ops.Pool(x, "max", window=pool_window(node, x), layout=layout_of(node, x)))


@handles("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D")
def average_pool(b: Builder, node: Node) -> Value:
    x = node.input(0)
    window, layout = pool_window(node, x), layout_of(node, x)
    if node.flag("count_include_pad") and window.is_padded:
        return b.emit(ops.Pool(x, "sum", window=window, layout=layout)) / math.prod(window.size)
    return b.emit(ops.Pool(x, "mean", window=window, layout=layout))


@handles("LpPool")
def lp_pool(b: Builder, node: Node) -> Value:
    x, p = node.input(0), node.float("p", 2)
    require(p > 0, "p must be positive")
    geometry: dict[str, Any] = {"window": pool_window(node, x), "layout": layout_of(node, x)}
    return b.pow(b.emit(ops.Pool(b.pow(b.abs(x), p), "sum", **geometry)), 1 / p)
