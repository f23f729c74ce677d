"""Kernels that treat each channel apart."""

import math

from netkiln.dialect import Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.rows import MapKernel
from netkiln.pipelines.cpu.sliding import DepthwiseKernel, PoolKernel
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.support import bits_of
from netkiln.support.sizes import typical

_MOST_UNROLLED_SPAN = 128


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
    shape, width = op.infer().shape, lanes_for(b, destination, op.input)
    kernel = PoolKernel(op.window, shape, width, op.reduction, op.kind == "mean", op.input.dtype)
    return b.dispatch(kernel, destination, input=b.view(op.input))


def lanes_for(b: CpuBackEnd, destination: Destination, *inputs: Value) -> int:
    """More narrow numbers fit in a register."""
    dtypes = (
        destination.storage.dtype,
        *(x.dtype for x in (*inputs, *destination.epilogue_operands)),
    )
    return b.vectors.lanes * 4 // max(dtype.itemsize for dtype in dtypes)


def call_map(b: CpuBackEnd, destination: Destination) -> Value:
    *leading, channels = destination.layout.shape
    return b.dispatch(
        MapKernel(math.prod(leading), channels, lanes_for(b, destination)), destination
    )


CpuBackEnd.selection.call_map = call_map
