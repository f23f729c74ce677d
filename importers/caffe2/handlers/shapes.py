"""Operators that reshape, reorder, join and cut."""

import math

import numpy as np

from netkiln._errors import require
from netkiln.dialect import Builder, Value
from netkiln.dialect.layout import channels_first, channels_last
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles


def as_matrix(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@handles("Reshape", side_outputs=True)
def reshape(b: Builder, node: Node) -> list[Value]:
    """A size of 0 keeps the input's."""
    x = node.input(0)
    sizes = node.ints("shape") if node.input_count == 1 else node.constant_ints(1)
    if x.size:
        sizes = [x.shape[axis] if n == 0 and axis < x.rank else n for axis, n in enumerate(sizes)]
    else:
        sizes = [max(size, 0) for size in sizes]
    dtype = np.int64 if node.input_count == 1 else node.input(1).dtype
    return [b.reshape(x, sizes), b.constant(x.shape, dtype)]


@handles("Flatten")
def flatten(b: Builder, node: Node) -> Value:
    x, axis = node.input(0), node.int("axis", 1)
    return as_matrix(b, x, axis if axis == x.rank else node.axis(x.rank, 1))


@handles("Shape")
def shape(b: Builder, node: Node) -> Value:
    x = node.input(0)
    axes = node.ints("axes", []) or range(x.rank)
    return b.constant([x.shape[normalize_axis(axis, x.rank)] for axis in axes], np.int64)


@handles("Transpose")
def transpose(b: Builder, node: Node) -> Value:
    x = node.input(0)
    return b.transpose(x, node.ints("axes", []) or range(x.rank)[::-1])


@handles("NCHW2NHWC", "NHWC2NCHW")
def switch_order(b: Builder, node: Node) -> Value:
    x = node.input(0)
    layouts = channels_first(x.rank - 2), channels_last(x.rank - 2)
    return b.layout_transform(x, *(layouts if node.type == "NCHW2NHWC" else layouts[::-1]))


def _joining_axis(node: Node, rank: int) -> int:
    return node.axis(rank, node.order.index("C"))


@handles("Concat", "DepthConcat", side_outputs=True)
def concat(b: Builder, node: Node) -> list[Value]:
    parts = node.inputs()
    if node.has("axis") and node.flag("add_axis"):
        axis = _joining_axis(node, parts[0].rank + 1)
        parts = [b.unsqueeze(part, axis) for part in parts]
    axis = _joining_axis(node, parts[0].rank)
    return [b.concat(parts, axis), b.constant([part.shape[axis] for part in parts], np.int32)]


@handles("ChannelShuffle")
def channel_shuffle(b: Builder, node: Node) -> Value:
    x, groups = node.input(0), node.count("group", 1)
    axis = node.channel_axis(x)
    require(x.shape[axis] % groups == 0, f"the channels of {x} do not form {groups} groups")
    return compositions.channel_shuffle(b, x, groups, axis)
