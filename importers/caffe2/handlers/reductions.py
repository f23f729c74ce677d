"""Reductions and rankings."""

import math

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape, normalize_axis
from netkiln.dialect.ops.reductions import identity
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.indices import checked_lengths
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles, handles_each
from netkiln.support import is_float, maximum, minimum, possibly, provably, require
from netkiln.support.dtypes import float_info
from netkiln.support.sizes import indicator

_OF_NOTHING = {"ReduceMean": 0, "ReduceMax": -1, "ReduceMin": 1}  # times the largest float


@handles_each(c.REDUCTIONS)
def along_axes(reducer: c.Reducer, b: Builder, node: Node) -> Value:
    x = node.input(0)
    axes = {normalize_axis(axis, x.rank) for axis in node.ints("axes", []) or range(x.rank)}
    is_empty = math.prod(x.shape[axis] for axis in axes) == 0
    if node.type == "ReduceMean" and provably(is_empty):
        reducer = c.REDUCTIONS["ReduceSum"]
    reduced = reducer(b, x, sorted(axes))
    if possibly(is_empty) and node.type in _OF_NOTHING and is_float(x.dtype):
        nothing = _OF_NOTHING[node.type] * float(float_info(x.dtype).max)
        reduced = b.select(b.constant(indicator(is_empty), bool), nothing, reduced)
    return reduced if node.flag("keepdims", True) else c.squeeze(b, reduced, axes)


@handles(*(f"Reduce{end}{kind}" for end in ("Front", "Back") for kind in ("Sum", "Mean", "Max")))
def front_or_back(b: Builder, node: Node) -> Value:
    """A second input limits how many elements count toward each result."""
    x, count = node.input(0), node.int("num_reduce_dim", 1)
    require(0 <= count <= x.rank, f"cannot reduce {count} axes of {x}")
    axis = int("Back" in node.type)
    split = x.rank - count if axis else count
    matrix, shape = c.as_matrix(b, x, split), x.shape[:split] if axis else x.shape[split:]
    kind: ops.Reduction = "max" if node.type.endswith("Max") else "sum"
    lengths = b.constant(maximum(matrix.shape[axis], 1), np.int64)
    if node.input_count == 2:
        given = node.input(1)
        require(given.size == math.prod(shape), f"expected {math.prod(shape)} lengths")
        flat = node.rebound({1: b.reshape(given, [given.size])})
        lengths = b.along(checked_lengths(b, flat, 1, matrix.shape[axis]), 1 - axis, 2)
        limits = b.maximum(lengths, 1)  # Caffe2 always takes the first element
        counted = c.positions(b, matrix, axis) < limits
        matrix = b.select(counted, matrix, identity(kind, x.dtype))
    reduced = b.reduce(kind, matrix, [axis])
    if node.type.endswith("Mean"):
        reduced /= b.cast(lengths, x.dtype)
    return b.reshape(reduced, shape)


def _overall(b: Builder, x: Value, *, average: bool) -> Value:
    total = b.reduce("sum", x, range(x.rank), keep=False)
    return total / maximum(x.size, 1) if average else total


@handles("SumElements", "SumSqrElements", "AveragedLoss")
def sum_elements(b: Builder, node: Node) -> Value:
    x, average = node.input(0), node.type == "AveragedLoss" or node.flag("average")
    return _overall(b, x * x if node.type == "SumSqrElements" else x, average=average)


@handles("LpNorm")
def lp_norm(b: Builder, node: Node) -> Value:
    """Takes no root."""
    x, p = node.input(0), node.int("p", 2)
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    return b.reshape(_overall(b, b.abs(x) if p == 1 else x * x, average=node.flag("average")), [1])


@handles("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(b: Builder, node: Node) -> Value:
    x, targets = node.inputs(2)
    common_shape(
        x.shape, targets.shape, f"the logits {x} and the targets {targets} differ in shape"
    )
    softplus = c.softplus(b, x)
    if node.flag("unjoined_lr_loss"):
        losses = (1 - targets) * softplus - x * targets
    elif node.flag("log_D_trick"):
        losses = (2 * targets - 1) * (softplus - x)
    else:
        losses = softplus - x * targets
    return c.mean(b, losses, [-1], keep=False) if x.rank else losses


@handles("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = node.axis(x.rank, -1)
    best = b.emit(ops.TopK(x, axis, 1, largest=node.type == "ArgMax"))
    return best if node.flag("keepdims", True) else c.squeeze(b, best, [axis])


@handles("TopK")
def top_k(b: Builder, node: Node) -> list[Value]:
    """The values, their positions along the axis, and their positions in the flattened input."""
    x = node.input(0)
    axis = node.axis(x.rank, -1)
    k = node.size(1) if node.input_count == 2 and not node.has("k") else node.int("k")
    best = b.emit(ops.TopK(x, axis, minimum(k, x.shape[axis])))
    flat, lacking = c.flat_positions(b, best, axis, x.shape), k - best.shape[axis]
    values = b.pad_axis(b.gather(b.reshape(x, [x.size]), flat), axis, 0, lacking)
    best, flat = (b.pad_axis(positions, axis, 0, lacking, fill=-1) for positions in (best, flat))
    return [values, best, b.reshape(flat, [flat.size])]
