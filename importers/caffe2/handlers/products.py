"""Matrix and vector products."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.support import require


@handles("FC", "FCTransposed", "FbFCPacked")
def fully_connected(b: Builder, node: Node) -> Value:
    x, weights, bias = node.inputs(3)
    axis = node.axis(x.rank, 1)
    matrix = c.as_matrix(b, weights, node.axis(weights.rank, 1, "axis_w"))
    if node.type == "FbFCPacked":
        matrix = b.cast(matrix, x.dtype)
    if node.type != "FCTransposed":
        matrix = b.transpose(matrix, [1, 0])
    outputs = matrix.shape[1]
    require(bias.size == outputs, f"the bias must have {outputs} values, but is {bias}")
    product = b.matmul(c.as_matrix(b, x, axis), matrix) + b.reshape(bias, [outputs])
    return b.reshape(product, (*x.shape[:axis], outputs))


@handles("FbGemmPack")
def pack_weights(b: Builder, node: Node) -> Value:
    """Packing for FbFCPacked rounds to half precision."""
    weights, largest = node.input(0), float(np.finfo(np.float16).max)
    matrix = c.as_matrix(b, weights, node.axis(weights.rank, 1, "axis_w"))
    return b.cast(b.clamp(matrix, -largest, largest), np.float16)


@handles("MatMul")
def matmul(b: Builder, node: Node) -> Value:
    def matrix(x: Value, side: str) -> Value:
        x = c.as_matrix(b, x, node.axis(x.rank, 1, f"axis_{side}"))
        return b.transpose(x, [1, 0]) if node.flag(f"trans_{side}") else x

    return b.matmul(*map(matrix, node.inputs(2), "ab"))


@handles("BatchMatMul")
def batch_matmul(b: Builder, node: Node) -> Value:
    """As NumPy's, except that two vectors give one element rather than a scalar."""
    lhs, rhs = node.inputs(2)
    require(lhs.rank and rhs.rank, f"cannot multiply {lhs} by {rhs}")

    def as_given(x: Value, side: str) -> Value:
        return b.move_axis(x, -1, -2) if x.rank > 1 and node.flag(f"trans_{side}") else x

    if min(lhs.rank, rhs.rank) > 1 and not node.flag("broadcast"):
        batches = (((1,) * other.rank + x.shape)[:-2] for x, other in ((lhs, rhs), (rhs, lhs)))
        common_shape(next(batches), next(batches), f"{lhs} and {rhs} need broadcast=1")
    product = c.matmul(b, as_given(lhs, "a"), as_given(rhs, "b"))
    return b.with_rank(product, 1)


@handles("DotProduct", "CosineSimilarity")
def row_products(b: Builder, node: Node) -> Value:
    x, y = node.inputs(2)
    common_shape(x.shape, y.shape, f"{x} and {y} differ in shape")

    def dot(lhs: Value, rhs: Value) -> Value:
        return b.reduce("sum", c.as_matrix(b, lhs * rhs, 1), [1], keep=False)

    if node.type == "DotProduct":
        return dot(x, y)
    return dot(x, y) / b.sqrt(b.maximum(dot(x, x), 1e-12) * b.maximum(dot(y, y), 1e-12))


@handles("ElementwiseLinear")
def elementwise_linear(b: Builder, node: Node) -> Value:
    x, *parameters = node.inputs(3)
    scale, shift = (b.reshape(p, x.shape[node.axis(x.rank, 1) :]) for p in parameters)
    return x * scale + shift
