"""Winograd convolution, where a model of the machine says that it pays."""

import math
from dataclasses import replace

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.strides import Strided
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.matmul import MatmulKernel
from netkiln.pipelines.cpu.selection.byte_winograd import byte_axes, plane_offsets, plane_shifts
from netkiln.pipelines.cpu.selection.packing import dot_for, pack, speedup_in_halves
from netkiln.pipelines.cpu.selection.panels import Packed
from netkiln.pipelines.cpu.selection.products import call_conv
from netkiln.pipelines.cpu.tiling import Tiling
from netkiln.pipelines.cpu.winograd.kernels import (
    FilterKernel,
    FusedKernel,
    InputKernel,
    OutputKernel,
)
from netkiln.pipelines.cpu.winograd.outliers import LARGEST_WEIGHT
from netkiln.pipelines.cpu.winograd.planning import (
    Layer,
    Plan,
    cheapest,
    fused_tiling,
    streams_images,
    streams_weights,
)
from netkiln.pipelines.cpu.winograd.transforms import InputTransform, OutputTransform
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import Convolution, is_float32
from netkiln.support import DType, TensorSpec
from netkiln.support.sizes import indicator

_LEAST_CHANNELS = 8
_MOST_GAIN = 4  # by which integer sums are scaled up on their way


def _layer(b: CpuBackEnd, op: Convolution) -> Layer:
    y, x, *_ = *op.window.axes, WindowAxis(1, 1, 1, 0, 0)
    images, itemsize = (*op.input.shape[:-1], 1)[:3], op.input.dtype.itemsize
    dot, share = dot_for(b.vectors, op), 1 / speedup_in_halves(b, op)
    return Layer((y, x), images, *op.filter_channels(), itemsize, dot, byte_axes(b, op), share)


def _keeps_range(op: Convolution, layer: Layer) -> bool:
    """Integers may wrap around on the way, as long as the scaled result does not."""
    assert op.filter.constant is not None
    if isinstance(op, ops.Conv):
        return is_float32(op) and bool(np.abs(op.filter.constant).max() < LARGEST_WEIGHT)
    centered = op.filter.constant - np.array(op.weight_zero_points)
    largest = 255 * np.abs(centered).reshape(-1, centered.shape[-1]).sum(0).max()
    has_room = op.input.dtype == np.int16 or layer.byte_axes
    return bool(has_room and largest * _MOST_GAIN < 2**31)


def winograd_plan(b: CpuBackEnd, op: Convolution) -> Plan | None:
    is_plain = op.window.rank <= 2 and op.groups == 1 and math.prod(op.window.size) > 1
    if not b.options.winograd or not is_plain or op.filter.constant is None:
        return None
    if op.input.shape[-1] < _LEAST_CHANNELS or not _keeps_range(op, layer := _layer(b, op)):
        return None
    return b.once_per_node(
        (op.filter.spec, op.window, layer.byte_axes), lambda: cheapest(b.vectors, layer)
    )


@selects(ops.Conv, ops.QuantizedConv, when=winograd_plan, benefit=1)
def winograd_conv(b: CpuBackEnd, op: Convolution, destination: Destination) -> Value:
    plan, layer, dtype = winograd_plan(b, op), _layer(b, op), op.input.dtype
    assert plan is not None
    is_used = indicator(layer.pixels >= plan.least_pixels) if plan.least_pixels else 1
    winograd = replace(layer.tiled(plan), batch=layer.images[0] * is_used)
    shifts = plane_shifts(op, winograd) if layer.byte_axes else ()
    inputs = InputTransform(winograd, layer.inputs, b.vectors.lanes * 4 // dtype.itemsize, shifts)
    outputs = OutputTransform(winograd, layer.outputs, b.vectors.lanes)
    taps = b.reshape(op.filter, (-1, layer.inputs, layer.outputs))
    depth = winograd.pieces * layer.inputs
    plane_bytes = winograd.tiles * depth * dtype.itemsize
    packed = pack(b, op, taps, winograd.tiles, taps.shape[0] * plane_bytes, are_taps=True)
    zero = op.input_zero_point if isinstance(op, ops.QuantizedConv) else 0
    offsets = b.constant(plane_offsets(op, winograd, packed.tiling.nr)) if shifts else None
    packed.operands.pop("offsets", None)  # those of a direct convolution
    image = {
        "input": b.view(op.input, (*layer.images, layer.inputs)),
        "padding": View.whole(b.constant(np.full(layer.inputs, zero, dtype))),
    }
    transformed = _transformed_filter(b, inputs, packed, op.filter.dtype if shifts else dtype)
    multiply_adds = winograd.planes * winograd.tiles * depth * layer.outputs
    if fused := fused_tiling(plan, layer, packed.tiling):
        tiling, capacity = fused
        streams = streams_weights(b.vectors, layer, winograd), streams_images(b.vectors, layer)
        kernel = FusedKernel(inputs, outputs, packed.dot, tiling, capacity, *streams)
        operands = image | packed.operands
        written = b.dispatch(
            kernel, destination, multiply_adds, transformed=transformed, offsets=offsets, **operands
        )
    else:
        is_exact, rows = dtype != np.float32, (winograd.planes, winograd.tiles)
        spec = TensorSpec((winograd.planes + (not is_exact), winograd.tiles, depth), dtype)
        patches = b.dispatch(InputKernel(inputs), Destination.new(spec), **image)
        products = b.dispatch(
            MatmulKernel(
                packed.dot,
                packed.tiling,
                winograd.planes,
                side_by_side=False,
                streams=b.vectors.streams,
            ),
            Destination.new(TensorSpec((*rows, layer.outputs), op.infer().dtype)),
            multiply_adds,
            input=patches,
            weights=transformed,
            offsets=offsets,
        )
        flags = Strided((winograd.tiles, inputs.blocks.count), (depth, 1), math.prod(rows) * depth)
        direct = {} if is_exact else {"outliers": View(patches, flags), **image, **packed.operands}
        written = b.dispatch(OutputKernel(outputs), destination, planes=products, **direct)
    if not plan.least_pixels:
        return written
    # Both are dispatched, and one has nothing to do. A branch would cost a wait for the device.
    rest = _as_direct(op, packed, layer.pixels * (1 - is_used))
    return call_conv(b, op, rest, replace(destination, partly_written=written))


def _transformed_filter(
    b: CpuBackEnd, inputs: InputTransform, packed: Packed, dtype: DType
) -> Value:
    planes, pieces = inputs.winograd.planes, inputs.winograd.pieces
    _, panels, steps, pitch = packed.operands["weights"].layout.shape
    return b.dispatch(
        FilterKernel(planes, panels, pieces, steps, inputs.width),
        Destination.new(TensorSpec((planes, panels, pieces * steps, pitch), dtype), at_load=True),
        factors=b.constant(inputs.winograd.filter_factors(in_integers=dtype != np.float32)),
        **packed.operands,
    )


def _as_direct(op: Convolution, packed: Packed, rows: int) -> Packed:
    """The same weights, for a direct convolution of so many pixels."""
    weights, blocks = packed.operands["weights"].storage, packed.tiling.blocks
    panels, taps, steps, pitch = weights.shape
    sizes = {"input_bytes": op.input.spec.nbytes, "weight_bytes": weights.spec.nbytes}
    tiling = Tiling.choose(rows, blocks, packed.tiling.mr, **sizes, batches=1)
    whole = View(weights, Strided.dense((1, panels, taps * steps, pitch)))
    return Packed(packed.dot, tiling, packed.operands | {"weights": whole})
