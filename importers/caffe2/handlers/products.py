"""Matrix and vector products."""

from netkiln._errors import require
from netkiln.dialect import Builder, Value
from netkiln.importers.caffe2.handlers.shapes import as_matrix
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles


@handles("FC", "FCTransposed")
def fully_connected(b: Builder, node: Node) -> Value:
    x, weights, bias = node.inputs(3)
    axis = node.axis(x.rank, 1)
    matrix = as_matrix(b, weights, node.axis(weights.rank, 1, "axis_w"))
    if node.type != "FCTransposed":
        matrix = b.transpose(matrix, [1, 0])
    outputs = matrix.shape[1]
    require(bias.size == outputs, f"the bias must have {outputs} values, but is {bias}")
    product = b.matmul(as_matrix(b, x, axis), matrix) + b.reshape(bias, [outputs])
    return b.reshape(product, (*x.shape[:axis], outputs))
