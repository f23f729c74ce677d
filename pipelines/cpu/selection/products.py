"""Direct convolutions and matrix products, of floats and of codes."""

import math
from dataclasses import replace

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.conv import ConvKernel
from netkiln.pipelines.cpu.matmul import MatmulKernel
from netkiln.pipelines.cpu.narrow import NarrowKernel
from netkiln.pipelines.cpu.selection.channelwise import slides
from netkiln.pipelines.cpu.selection.packing import QUANTIZED, dot_for, pack
from netkiln.pipelines.cpu.selection.panels import Packed
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import (
    Convolution,
    is_float32,
    is_pointwise,
    is_widening,
    matrices_of,
)
from netkiln.pipelines.fusion.tables import shared_with_lookups
from netkiln.support import is_fixed

FEW_CHANNELS = 4
_FEW_GROUPED_CHANNELS = 8
_MOST_NARROW_MR = 12
# A transformer has a few huge channels, which coarsen whatever is added after them. Convolutions
# would take 4% longer with blocks this short.
_MATMUL_KC = 128


def _has_dot(_: CpuBackEnd, op: Op) -> bool:
    if isinstance(op, QUANTIZED):
        return is_fixed(*[*op.operands.values()][1].shape)
    return is_float32(op) or is_widening(op)


@selects(ops.Matmul, ops.QuantizedMatmul, when=_has_dot)
def matmul(b: CpuBackEnd, op: ops.Matmul | ops.QuantizedMatmul, destination: Destination) -> Value:
    *batch, depth, channels = op.rhs.shape
    products = math.prod(batch)
    rows = math.prod(op.lhs.shape[len(batch) : -1])
    matrices = b.reshape(op.rhs, (products, depth, channels))
    packed = pack(b, op, matrices, rows, op.lhs.spec.nbytes, run=depth)
    if packed.dot.kr == 1:
        weights = shared_with_lookups(b, op.rhs, packed.operands["weights"], packed.tiling.nr)
        packed = replace(packed, operands=packed.operands | {"weights": weights})
    kernel = MatmulKernel(
        packed.dot,
        packed.tiling,
        products,
        side_by_side=False,
        streams=b.vectors.streams,
        kc=_MATMUL_KC,
    )
    input = b.view(op.lhs, (products, rows, depth))
    return b.dispatch(kernel, destination, op.multiply_adds, input=input, **packed.operands)


def _pixels(op: Convolution) -> int:
    return math.prod(op.infer().shape[:-1])


def _pack_filter(b: CpuBackEnd, op: Convolution, run: int) -> Packed:
    return pack(b, op, matrices_of(b, op), _pixels(op), op.input.spec.nbytes, run=run)


def picked_channels(value: Value) -> tuple[Value, list[int]] | None:
    """If the value is a constant choice of another's channels: that other, and the choice."""
    op = value.producer
    if not isinstance(op, ops.Gather) or op.axis != op.table.rank - 1 or op.indices.rank != 1:
        return None
    known = op.indices.constant
    inside = known is not None and ((known >= 0) & (known < op.table.shape[-1])).all()
    return (op.table, known.tolist()) if known is not None and inside else None


@selects(
    ops.Conv, ops.QuantizedConv, when=lambda b, op: _has_dot(b, op) and is_pointwise(op), benefit=1
)
def pointwise(b: CpuBackEnd, op: Convolution, destination: Destination) -> Value:
    """A 1x1 convolution is a matrix product, whose rows need no addresses of their own."""
    rows, groups = _pixels(op), op.groups
    picked = picked_channels(op.input)
    run = 1 if picked else op.filter_channels()[0]
    packed = _pack_gated(b, op, rows) or _pack_filter(b, op, run)
    if packed.dot.kr == 1 and picked:
        storage, layout = b.view(picked[0], (1, rows, picked[0].shape[-1]))
        layout = layout.broadcast((groups, *layout.shape[1:]))
        order = b.constant(np.reshape(picked[1], (groups, -1)), np.int32)
    else:
        storage, layout = b.view(op.input, (rows, groups, op.input.shape[-1] // groups))
        layout, order = layout.transposed((1, 0, 2)), None
    kernel = MatmulKernel(
        packed.dot, packed.tiling, groups, side_by_side=True, streams=b.vectors.streams
    )
    operands = packed.operands | {"input": View(storage, layout)}
    return b.dispatch(kernel, destination, op.multiply_adds, order=order, **operands)


def _pack_gated(b: CpuBackEnd, op: Convolution, rows: int) -> Packed | None:
    """Known weights that a run scales by input channel are packed first, and so only once."""
    gating = op.filter.producer
    if not isinstance(gating, ops.Mul) or not is_float32(op) or op.groups > 1:
        return None
    known, gates = gating.lhs, gating.rhs
    if known.constant is None or known.shape != op.filter.shape or gates.shape[-1:] != (1,):
        return None
    packed = pack(b, op, matrices_of(b, op.replace(filter=known)), rows, op.input.spec.nbytes)
    weights = packed.operands["weights"].storage * b.reshape(gates, (1, 1, -1, 1))
    return replace(packed, operands={"weights": View.whole(weights)})


def is_narrow(_: CpuBackEnd, op: ops.Conv) -> bool:
    """The general kernel would spend more time finding a tap's inputs than multiplying them."""
    most = FEW_CHANNELS if op.groups == 1 else 0 if is_pointwise(op) else _FEW_GROUPED_CHANNELS
    return is_float32(op) and slides(op) and op.filter_channels()[0] <= most


def narrow_kernel(b: CpuBackEnd, op: ops.Conv) -> tuple[NarrowKernel, dict[str, View]]:
    """With its packed operands."""
    dot = dot_for(b.vectors, op)  # this kernel decodes no blocks
    packed = pack(b, op, matrices_of(b, op), _pixels(op), op.input.spec.nbytes, dot=dot)
    blocks = packed.tiling.blocks
    mr = min((b.vectors.registers - 1) // blocks.vectors - 1, _MOST_NARROW_MR)
    kernel = NarrowKernel(op.window, math.prod(op.infer().shape[:-2]), op.groups, mr, blocks)
    return kernel, packed.operands


@selects(ops.Conv, when=is_narrow, benefit=2)
def narrow(b: CpuBackEnd, op: ops.Conv, destination: Destination) -> Value:
    (kernel, operands), input = narrow_kernel(b, op), b.view(op.input, by_element=True)
    return b.dispatch(kernel, destination, op.multiply_adds, input=input, **operands)


@selects(ops.Conv, ops.QuantizedConv, when=_has_dot)
def conv(b: CpuBackEnd, op: Convolution, destination: Destination) -> Value:
    return call_conv(b, op, _pack_filter(b, op, op.filter_channels()[0]), destination)


def call_conv(b: CpuBackEnd, op: Convolution, packed: Packed, destination: Destination) -> Value:
    fill = op.input_zero_point if isinstance(op, ops.QuantizedConv) else 0
    run = np.full(op.filter.size // op.filter.shape[-1], fill, op.input.dtype)
    return b.dispatch(
        ConvKernel(packed.dot, packed.tiling, op.groups, op.window, skips_padding=not fill),
        destination,
        packed.tiling.rows * op.filter.size,
        input=b.view(op.input),
        padding=b.constant(run) if op.window.is_padded else None,
        **packed.operands,
    )
