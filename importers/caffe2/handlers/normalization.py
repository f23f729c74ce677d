"""Normalization."""

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import with_size
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.support import require


def _vectors(b: Builder, node: Node, count: int, size: int) -> list[Value]:
    """The `count` inputs after the first, each with a value per channel."""
    vectors = node.inputs(count + 1)[1:]
    for name, vector in zip(node.operator.inputs[1:], vectors, strict=True):
        require(vector.size == size, f"{name!r} must have {size} values, but is {vector}")
    return [b.reshape(vector, [size]) for vector in vectors]


@handles("SpatialBN", side_outputs=True)
def batch_norm(b: Builder, node: Node) -> Value:
    require(
        node.flag("is_test", default=node.output_count == 1),
        "it is in training mode; export the net with is_test=1",
    )
    x = node.input(0)
    axis = node.channel_axis(x)
    statistics = _vectors(b, node, 4, x.shape[axis])
    return c.batch_norm(b, x, statistics, node.float("epsilon", 1e-5), axis)


@handles("AffineChannel")
def affine_channel(b: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = node.channel_axis(x)
    scale, shift = _vectors(b, node, 2, x.shape[axis])
    return c.scale_and_shift(b, x, scale, shift, axis)


@handles("LRN", side_outputs=True)
def local_response_norm(b: Builder, node: Node) -> list[Value]:
    x, size = node.input(0), node.count("size")
    require(size % 2, "the argument `size` must be odd")
    energy = c.neighbourhood_sum(b, x * x, size, node.channel_axis(x))
    scale = energy * (node.float("alpha", 0) / size) + node.float("bias", 1)
    return [x * c.power(b, scale, b.constant(-node.float("beta", 0), x.dtype)), scale]


@handles("Softmax")
def softmax(b: Builder, node: Node) -> Value:
    """Spans `axis` and every axis after it."""
    x = node.input(0)
    return b.reshape(b.softmax(c.as_matrix(b, x, node.axis(x.rank, 1)), 1), x.shape)


@handles("LayerNorm", side_outputs=True)
def layer_norm(b: Builder, node: Node) -> list[Value]:
    x = node.input(0)
    axis = node.axis(x.rank, 1)
    rows = c.as_matrix(b, x, axis)
    y, *moments = c.standardize(b, rows, [1], node.float("epsilon", 1e-5))
    if node.flag("elementwise_affine"):
        gain, bias = _vectors(b, node, 2, rows.shape[1])
        y = y * gain + bias
    return [b.reshape(y, x.shape), *(b.reshape(m, (*x.shape[:axis], 1)) for m in moments)]


@handles("RMSNorm", side_outputs=True)
def rms_norm(b: Builder, node: Node) -> list[Value]:
    x = node.input(0)
    axis = node.axis(x.rank, 1)
    rows = c.as_matrix(b, x, axis)
    gain, bias = _vectors(b, node, 2, rows.shape[1])
    scale = 1 / c.root_mean_square(b, rows, [1], node.float("eps", 0))
    return [b.reshape(rows * scale * gain + bias, x.shape), b.reshape(scale, x.shape[:axis])]


@handles("InstanceNorm", "GroupNorm", side_outputs=True)
def group_norm(b: Builder, node: Node) -> list[Value]:
    """The side outputs are each group's mean and reciprocal deviation."""
    x = node.input(0)
    axis = node.channel_axis(x)
    channels = x.shape[axis]
    groups = node.count("group", 32) if node.type == "GroupNorm" else channels
    require(groups and channels % groups == 0, f"{channels} channels do not form {groups} groups")
    # Without a reshape, an instance norm inherits its input's layout.
    grouped = (
        x
        if groups == channels
        else b.reshape(x, with_size(x.shape, axis, groups, channels // groups))
    )
    within = [at for at in range(1, grouped.rank) if at != axis]
    y, center, deviation = c.standardize(b, grouped, within, node.float("epsilon", 1e-5))
    gain, bias = _vectors(b, node, 2, channels)
    y = c.scale_and_shift(b, b.reshape(y, x.shape), gain, bias, axis)
    return [y, *(b.reshape(moment, (x.shape[0], groups)) for moment in (center, 1 / deviation))]


@handles("Normalize")
def normalize_l2(b: Builder, node: Node) -> Value:
    x = node.input(0)
    return x / b.maximum(c.l2_norm(b, x, [node.axis(x.rank, -1)]), 1e-12)


@handles("NormalizeL1")
def normalize_l1(b: Builder, node: Node) -> Value:
    x = node.input(0)
    norm = c.l1_norm(b, x, [node.axis(x.rank, -1)])
    return x / b.select(b.equal(norm, 0), 1, norm)
