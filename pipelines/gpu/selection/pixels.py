"""Maps, pools and depthwise convolutions."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.fusion.back_end import STORED_DTYPES, Destination
from netkiln.pipelines.fusion.selection import Convolution, is_float32
from netkiln.pipelines.gpu.back_end import GpuBackEnd, selects
from netkiln.pipelines.gpu.sliding import DepthwiseKernel, MapKernel, PoolKernel

_THREADS = 128


def call_map(b: GpuBackEnd, destination: Destination) -> Value:
    return b.dispatch(MapKernel(_THREADS, destination.layout.shape), destination)


@selects(ops.Pool, when=lambda _, op: op.input.dtype in STORED_DTYPES)
def pool(b: GpuBackEnd, op: ops.Pool, destination: Destination) -> Value:
    kernel = PoolKernel(_THREADS, op.infer().shape, op.window, op.reduction, op.kind == "mean")
    return b.dispatch(kernel, destination, input=b.view(op.input))


def is_depthwise(op: Convolution) -> bool:
    has_type = isinstance(op, ops.QuantizedConv) or is_float32(op)
    return has_type and op.filter_channels() == (1, op.groups)


@selects(ops.Conv, ops.QuantizedConv, when=lambda _, op: is_depthwise(op), benefit=1)
def depthwise(b: GpuBackEnd, op: Convolution, destination: Destination) -> Value:
    filter, zero = b.reshape(op.filter, (-1, op.groups)), 0
    if isinstance(op, ops.QuantizedConv):
        filter = b.cast(filter, np.int16) - np.array(op.weight_zero_points)
        zero = op.input_zero_point
    kernel = DepthwiseKernel(_THREADS, op.infer().shape, op.window, zero)
    return b.dispatch(kernel, destination, op.multiply_adds, input=b.view(op.input), filter=filter)


GpuBackEnd.selection.call_map = call_map
