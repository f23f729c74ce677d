"""Kernels with no sum across channels, or with one along each row."""

import math

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.columns import ColumnSumKernel
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES
from netkiln.pipelines.cpu.rows import (
    GatherKernel,
    LayerNormKernel,
    MapKernel,
    RowSumKernel,
    SoftmaxKernel,
)
from netkiln.pipelines.cpu.sliding import DepthwiseKernel, PoolKernel
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.grouping import STORED_DTYPES
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.support import bits_of, is_fixed, possibly
from netkiln.support.sizes import typical

_MOST_UNROLLED_SPAN = 128
_SUMS_AT_ONCE = 4


def slides(op: ops.Windowed) -> bool:
    """A sliding kernel's code grows with the window's last axis and its padding."""
    last = op.window.axes[-1]
    return max(last.size, typical(last.before), typical(last.after)) <= _MOST_UNROLLED_SPAN


def is_depthwise(op: ops.Conv | ops.QuantizedConv) -> bool:
    return slides(op) and op.groups > 1 and op.filter_channels() == (1, op.groups)


@selects(ops.Conv, when=lambda _, op: is_float32(op) and is_depthwise(op), benefit=3)
def depthwise(b: CpuBackEnd, op: ops.Conv, destination: Destination) -> Value:
    kernel = DepthwiseKernel(op.window, op.infer().shape, b.vectors.lanes)
    return b.dispatch(
        kernel, destination, op.multiply_adds, input=b.view(op.input), filter=op.filter
    )


def _is_pooled(_: CpuBackEnd, op: ops.Pool) -> bool:
    return slides(op) and (is_float32(op) or (bits_of(op.input.dtype) == 8 and op.kind == "max"))


@selects(ops.Pool, when=_is_pooled)
def pool(b: CpuBackEnd, op: ops.Pool, destination: Destination) -> Value:
    shape, width = op.infer().shape, _width(b, destination, op.input)
    kernel = PoolKernel(op.window, shape, width, op.reduction, op.kind == "mean", op.input.dtype)
    return b.dispatch(kernel, destination, input=b.view(op.input))


def _sums_images(b: CpuBackEnd, op: ops.Reduce) -> bool:
    is_spatial = op.input.rank > 2 and op.axes == tuple(range(1, op.input.rank - 1))
    return (
        is_float32(op)
        and op.kind == "sum"
        and is_spatial
        and possibly(op.input.shape[-1] >= b.vectors.lanes)
    )


@selects(ops.Reduce, when=_sums_images)
def column_sum(b: CpuBackEnd, op: ops.Reduce, destination: Destination) -> Value:
    images, *lines, width, channels = op.input.shape
    shape = images, math.prod(lines), width, channels
    kernel = ColumnSumKernel(images, ChannelBlocks(channels, _SUMS_AT_ONCE, b.vectors.lanes))
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


def _sums_rows(b: CpuBackEnd, op: ops.Reduce) -> bool:
    """With fixed sizes IREE does as well, and fuses what comes before."""
    is_along_rows = op.kind == "sum" and op.axes == (op.input.rank - 1,)
    return is_float32(op) and is_along_rows and not is_fixed(op.input.shape[-1])


@selects(ops.Reduce, when=_sums_rows)
def row_sum(b: CpuBackEnd, op: ops.Reduce, destination: Destination) -> Value:
    shape = _as_rows(op.input)
    kernel = RowSumKernel(*shape, b.vectors.lanes)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


def _gathers_rows(b: CpuBackEnd, op: ops.Gather) -> bool:
    """With symbols, IREE finds each element's place by divisions."""
    has_rows = op.axis < op.table.rank - 1 and possibly(op.table.shape[-1] >= b.vectors.lanes)
    return has_rows and op.table.dtype in STORED_DTYPES and not is_fixed(op.infer().size)


@selects(ops.Gather, when=_gathers_rows)
def gather(b: CpuBackEnd, op: ops.Gather, destination: Destination) -> Value:
    (*leading, channels), axis = op.table.shape, op.axis
    shape = math.prod(leading[:axis]), leading[axis], math.prod(leading[axis + 1 :]), channels
    kernel = GatherKernel(
        shape[0] * op.indices.size * shape[2], channels, _width(b, destination, op.table)
    )
    indices = b.view(op.indices, (op.indices.size,), by_element=True)
    return b.dispatch(kernel, destination, table=b.view(op.table, shape), indices=indices)


def _as_rows(x: Value) -> tuple[int, int]:
    return math.prod(x.shape[:-1]), x.shape[-1]


def _width(b: CpuBackEnd, destination: Destination, *inputs: Value) -> int:
    """More narrow numbers fit in a register."""
    dtypes = (
        destination.storage.dtype,
        *(x.dtype for x in (*inputs, *destination.epilogue_operands)),
    )
    return b.vectors.lanes * 4 // max(dtype.itemsize for dtype in dtypes)


def call_map(b: CpuBackEnd, destination: Destination) -> Value:
    *leading, channels = destination.layout.shape
    return b.dispatch(MapKernel(math.prod(leading), channels, _width(b, destination)), destination)


@selects(ops.LayerNorm, when=lambda _, op: is_float32(op))
def layer_norm(b: CpuBackEnd, op: ops.LayerNorm, destination: Destination) -> Value:
    rows, channels = shape = _as_rows(op.input)
    kernel = LayerNormKernel(rows, channels, b.vectors.lanes, op.epsilon)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


def _is_along_rows(b: CpuBackEnd, op: ops.Softmax) -> bool:
    length = op.input.shape[-1]
    fits = not is_fixed(length) or b.vectors.lanes <= length <= SCRATCH_BYTES // 4
    return is_float32(op) and op.axis == op.input.rank - 1 and fits


@selects(ops.Softmax, when=_is_along_rows)
def softmax(b: CpuBackEnd, op: ops.Softmax, destination: Destination) -> Value:
    rows, channels = shape = _as_rows(op.input)
    kernel = SoftmaxKernel(rows, channels, b.vectors.lanes)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))


CpuBackEnd.selection.call_map = call_map
