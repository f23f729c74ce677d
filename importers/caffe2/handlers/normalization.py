"""Normalization."""

from netkiln._errors import require
from netkiln.dialect import Builder, Value
from netkiln.importers import compositions
from netkiln.importers.caffe2.handlers.shapes import as_matrix
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles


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
    return compositions.batch_norm(b, x, statistics, node.float("epsilon", 1e-5), axis)


@handles("AffineChannel")
def affine_channel(b: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = node.channel_axis(x)
    scale, shift = _vectors(b, node, 2, x.shape[axis])
    return compositions.scale_and_shift(b, x, scale, shift, axis)


@handles("LRN", side_outputs=True)
def local_response_norm(b: Builder, node: Node) -> list[Value]:
    x, size = node.input(0), node.count("size")
    require(size % 2, "the argument `size` must be odd")
    energy = compositions.neighbourhood_sum(b, x * x, size, node.channel_axis(x))
    scale = energy * (node.float("alpha", 0) / size) + node.float("bias", 1)
    return [x * b.pow(scale, -node.float("beta", 0)), scale]


@handles("Softmax")
def softmax(b: Builder, node: Node) -> Value:
    """Spans `axis` and every axis after it."""
    x = node.input(0)
    return b.reshape(b.softmax(as_matrix(b, x, node.axis(x.rank, 1)), 1), x.shape)
