"""Reductions, norms, softmax and ranking."""

import math
from collections.abc import Sequence

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.columns import ColumnReductionKernel, ColumnSoftmaxKernel
from netkiln.pipelines.cpu.group_norm import MomentsKernel, NormalizingKernel, StatisticsKernel
from netkiln.pipelines.cpu.ranking import ArgMaxKernel, ColumnArgMaxKernel, TopKKernel
from netkiln.pipelines.cpu.rows import (
    LayerNormKernel,
    RmsNormKernel,
    RowReductionKernel,
    SoftmaxKernel,
)
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.fusion.back_end import STORED_DTYPES, Destination
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.support import Shape, TensorSpec, is_fixed, possibly

_VECTORS_IN_FLIGHT = 4  # so that no step waits for the one before it


def _as_rows(x: Value, axes: int = 1) -> tuple[int, int]:
    return math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:])


def _as_columns(x: Value, axes: Sequence[int]) -> Shape:
    first, last, sizes = min(axes), max(axes), x.shape
    outer, lines, inner = map(math.prod, (sizes[:first], sizes[first:last], sizes[last + 1 : -1]))
    return outer, lines, sizes[last], inner, sizes[-1]


def _long_vectors(b: CpuBackEnd, length: int) -> int:
    """Several registers as one vector, if a row holds some of those."""
    long = _VECTORS_IN_FLIGHT * b.vectors.lanes
    return (
        long if is_fixed(length) and (length % long == 0 or length > 8 * long) else b.vectors.lanes
    )


def _are_neighbours(axes: Sequence[int]) -> bool:
    return bool(axes) and max(axes) - min(axes) == len(axes) - 1


def _are_columns(b: CpuBackEnd, op: ops.Reduce | ops.Softmax, axes: Sequence[int]) -> bool:
    has_lanes = op.input.rank - 1 not in axes and possibly(op.input.shape[-1] >= b.vectors.lanes)
    return is_float32(op) and _are_neighbours(axes) and has_lanes


@selects(ops.Reduce, when=lambda b, op: _are_columns(b, op, op.axes))
def column_reduction(b: CpuBackEnd, op: ops.Reduce, destination: Destination) -> Value:
    outer, *_, inner, channels = shape = _as_columns(op.input, op.axes)
    blocks = ChannelBlocks(channels, _VECTORS_IN_FLIGHT, b.vectors.lanes)
    kernel = ColumnReductionKernel(outer, inner, blocks, op.kind)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


def _reduces_rows(b: CpuBackEnd, op: ops.Reduce) -> bool:
    if not is_float32(op) or not _are_neighbours(op.axes) or max(op.axes) != op.input.rank - 1:
        return False
    _, length = _as_rows(op.input, len(op.axes))
    return possibly(length >= b.vectors.lanes)


@selects(ops.Reduce, when=_reduces_rows)
def row_reduction(b: CpuBackEnd, op: ops.Reduce, destination: Destination) -> Value:
    rows, length = shape = _as_rows(op.input, len(op.axes))
    kernel = RowReductionKernel(rows, length, _long_vectors(b, length), op.kind)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


@selects(ops.LayerNorm, when=lambda _, op: is_float32(op))
def layer_norm(b: CpuBackEnd, op: ops.LayerNorm, destination: Destination) -> Value:
    rows, length = shape = _as_rows(op.input)
    norm = RmsNormKernel if op.keeps_mean else LayerNormKernel
    kernel = norm(rows, length, _long_vectors(b, length), op.epsilon)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


@selects(ops.GroupNorm, when=lambda _, op: is_float32(op) and is_fixed(op.input.shape[-1]))
def group_norm(b: CpuBackEnd, op: ops.GroupNorm, destination: Destination) -> Value:
    images, *image, channels = op.input.shape
    shape = images, math.prod(image), channels
    input, sizes = b.view(op.input, shape), (*shape, b.vectors.lanes)

    def in_threes(*leading: int) -> Destination:
        return Destination.new(TensorSpec((*leading, 3, channels), np.float32))

    first = MomentsKernel(*sizes)
    moments = b.dispatch(first, in_threes(images, first.strips), input=input)
    merging = StatisticsKernel(*sizes, op.groups, op.epsilon)
    statistics = b.dispatch(merging, in_threes(images), moments=moments)
    return b.dispatch(NormalizingKernel(*sizes), destination, input=input, statistics=statistics)


def _is_along_rows(_: CpuBackEnd, op: ops.Softmax) -> bool:
    return is_float32(op) and op.axis == op.input.rank - 1


@selects(ops.Softmax, when=_is_along_rows)
def softmax(b: CpuBackEnd, op: ops.Softmax, destination: Destination) -> Value:
    rows, length = shape = _as_rows(op.input)
    kernel = SoftmaxKernel(rows, length, b.vectors.lanes)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


@selects(ops.Softmax, when=lambda b, op: _are_columns(b, op, [op.axis]))
def column_softmax(b: CpuBackEnd, op: ops.Softmax, destination: Destination) -> Value:
    outer, *_, inner, channels = shape = _as_columns(op.input, [op.axis])
    kernel = ColumnSoftmaxKernel(outer, inner, ChannelBlocks(channels, 2, b.vectors.lanes))
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


def ranks_rows(_: CpuBackEnd, op: ops.TopK) -> bool:
    return op.axis == op.input.rank - 1 and op.input.dtype in STORED_DTYPES


@selects(ops.TopK, when=ranks_rows)
def top_k(b: CpuBackEnd, op: ops.TopK, destination: Destination) -> Value:
    (rows, length), lanes = _as_rows(op.input), b.vectors.lanes
    if op.k != 1:
        kernel = TopKKernel(rows, _long_vectors(b, length), op.largest, op.k)
        return b.dispatch(kernel, destination, input=b.view(op.input, (rows, length)))
    *matrices, columns = 1, *op.input.shape[:-1]
    lying = b.view(op.input, (math.prod(matrices), columns, length), by_element=True)
    if lying.layout.strides[1] == 1 and not lying.layout.is_vectorizable:
        across = ColumnArgMaxKernel(
            math.prod(matrices), ChannelBlocks(columns, 1, 2 * lanes), op.largest
        )
        return b.dispatch(across, destination, input=lying)
    along = ArgMaxKernel(rows, lanes, op.largest)
    return b.dispatch(along, destination, input=b.view(op.input, (rows, length)))
