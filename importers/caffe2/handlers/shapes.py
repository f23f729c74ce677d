"""Operators that reshape, reorder, join and cut."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.layout import channels_first, channels_last
from netkiln.dialect.ops.checks import broadcast_shape, is_one, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.indices import integers
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.compositions.selection import measured_shape
from netkiln.support import maximum, minimum, possibly, provably, require, require_all
from netkiln.support.sizes import indicator, measured_in


@handles("Reshape", side_outputs=True)
def reshape(b: Builder, node: Node) -> list[Value]:
    """A size of 0 keeps the input's."""
    x = node.input(0)
    if node.input_count == 1:
        sizes = node.ints("shape")
    elif (given := node.input(1)).is_symbolic or b.computed(given) is not None:
        sizes = node.sizes(1)
    else:
        require(x.size > 0, "Caffe2 reshapes an empty tensor otherwise")
        sizes = measured_shape(b, x, integers(b, node, 1, rank=1), keeps_zeros=True)
    if possibly(x.size > 0):
        kept = [x.shape[a] if provably(n == 0) and a < x.rank else n for a, n in enumerate(sizes)]
        y = b.reshape(x, kept)
        chosen = (n for n, given in zip(y.shape, sizes, strict=True) if provably(given <= 0))
        require_all((n <= x.size for n in chosen), "Caffe2 reshapes an empty tensor otherwise")
    else:
        y = b.reshape(x, [maximum(size, 0) for size in sizes])
    dtype = np.int64 if node.input_count == 1 else node.input(1).dtype
    return [y, b.constant(x.shape, dtype)]


@handles("Flatten")
def flatten(b: Builder, node: Node) -> Value:
    x, axis = node.input(0), node.int("axis", 1)
    return c.as_matrix(b, x, axis if axis == x.rank else node.axis(x.rank, 1))


@handles("Shape")
def shape(b: Builder, node: Node) -> Value:
    x = node.input(0)
    axes = node.ints("axes", []) or range(x.rank)
    return b.constant([x.shape[normalize_axis(axis, x.rank)] for axis in axes], np.int64)


@handles("Size")
def size(b: Builder, node: Node) -> Value:
    return b.constant(node.input(0).size, np.int64)


@handles("IsEmpty")
def is_empty(b: Builder, node: Node) -> Value:
    return b.constant(indicator(node.input(0).size == 0), bool)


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
    return c.channel_shuffle(b, x, groups, axis)


@handles("FlattenToVec")
def flatten_to_vector(b: Builder, node: Node) -> Value:
    return b.reshape(node.input(0), [node.input(0).size])


@handles("ResizeLike")
def reshape_like(b: Builder, node: Node) -> Value:
    return b.reshape(node.input(0), node.input(1).shape)


@handles("Squeeze")
def squeeze(b: Builder, node: Node) -> Value:
    return c.squeeze(b, node.input(0), node.ints("dims"))


@handles("ExpandDims")
def expand_dims(b: Builder, node: Node) -> Value:
    axes = sorted(set(node.ints("dims")))
    require(min(axes, default=0) >= 0, "`dims` must not be negative")
    return c.unsqueeze(b, node.input(0), axes)


@handles("PrependDim")
def prepend_dim(b: Builder, node: Node) -> Value:
    x = node.input(0)
    return b.reshape(x, (node.count("dim_size"), -1, *x.shape[1:]))


@handles("MergeDim")
def merge_dim(b: Builder, node: Node) -> Value:
    x = node.input(0)
    return b.reshape(x, (math.prod(x.shape[:2]), *x.shape[2:]))


@handles("Split", "DepthSplit")
def split(b: Builder, node: Node) -> list[Value]:
    x, count = node.input(0), node.output_count
    axis, unstacks = _joining_axis(node, x.rank), node.has("axis") and node.flag("add_axis")
    extent = x.shape[axis]
    sizes = node.sizes(1) if node.input_count == 2 else node.ints("split", [])
    sizes = sizes or [extent // count] * count
    fits = len(sizes) == count, sum(sizes) == extent
    require_all(fits, f"cannot split axis {axis} of {x} into {count} parts of sizes {sizes}")
    parts = c.split(b, x, axis, sizes)
    return [c.squeeze(b, part, [axis]) for part in parts] if unstacks else parts


@handles("Slice")
def slice_(b: Builder, node: Node) -> Value:
    x = node.input(0)
    if node.input_count == 3:
        starts, ends = node.sizes(1, signed=True), node.sizes(2, signed=True)
    else:
        starts, ends = node.ints("starts"), node.ints("ends")
    require(len(starts) == len(ends) <= x.rank, f"expected a start and an end per axis of {x}")
    for axis, bounds in enumerate(zip(starts, ends, strict=True)):
        x = cut(b, x, axis, *bounds)
    return x


def cut(b: Builder, x: Value, axis: int, *bounds: int) -> Value:
    """A negative bound counts from one past the end, so that -1 is the end."""
    extent = x.shape[normalize_axis(axis, x.rank)]
    start, end = (minimum(bound + (extent + 1) * indicator(bound < 0), extent) for bound in bounds)
    return b.slice(x, axis, start, end)


@handles("Tile")
def tile(b: Builder, node: Node) -> Value:
    x = node.input(0)
    times = node.size(1) if node.input_count > 1 else node.int("tiles")
    axis = int(node.constant(2).ravel()[0]) if node.input_count > 2 else node.int("axis", 0)
    return c.tile(b, x, times, normalize_axis(axis, x.rank))


@handles("Expand")
def expand(b: Builder, node: Node) -> Value:
    """A size of 1 or less keeps the input's."""
    sizes = [maximum(size, 1) for size in node.sizes(1, signed=True)]
    x = b.with_rank(node.input(0), len(sizes))
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        if measured_in(size, own := x.shape[axis]) and not is_one(own):  # either may turn out 1
            sizes[axis - x.rank] = size = own + (size - own) * indicator(size > 1)
            require((own - 1) * (own - size) == 0, f"cannot expand {x} to {sizes}")
            x = b.gather(x, b.iota(size), axis)
    return b.broadcast(x, broadcast_shape(x.shape, tuple(sizes)))
