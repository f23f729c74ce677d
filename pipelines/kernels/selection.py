"""Patterns that replace float32 ops by kernels. What none matches is left for linalg."""

import math

import numpy as np

from netkiln._mlir import ir
from netkiln._specs import TensorSpec
from netkiln.dialect import Op, Program, Value, ops
from netkiln.pipelines.kernels.conv import ConvKernel
from netkiln.pipelines.kernels.kernel import KernelBuilder
from netkiln.pipelines.kernels.matmul import MatmulKernel
from netkiln.pipelines.kernels.sliding import DepthwiseKernel, PoolKernel
from netkiln.pipelines.kernels.tiling import Tiling
from netkiln.pipelines.legalize.transformers import lower_attention
from netkiln.pipelines.passes.layouts import in_preferred_layout
from netkiln.pipelines.patterns import Patterns
from netkiln.pipelines.targets import VectorUnit

KERNELS: Patterns[KernelBuilder] = Patterns()

_MOST_UNROLLED_SPAN = 128
_FEW_CHANNELS = 8


def select_kernels(program: Program, vectors: VectorUnit | None) -> None:
    if vectors is not None:
        with program.editing():
            KERNELS.apply_once(program, KernelBuilder(program, vectors))


def _suits_kernels(op: Op) -> bool:
    specs = [op.infer(), *(value.spec for value in op.operands.values())]
    laid_out = not isinstance(op, ops.Windowed) or in_preferred_layout(op)
    return laid_out and all(spec.size and spec.dtype == np.float32 for spec in specs)


def _slides(op: ops.Windowed) -> bool:
    """A sliding kernel's code grows with the window's last axis and its padding."""
    last = op.window.axes[-1]
    return _suits_kernels(op) and max(last.size, last.before, last.after) <= _MOST_UNROLLED_SPAN


def _tiling(
    b: KernelBuilder, rows: int, channels: int, input_bytes: int, weights: Value, batches: int = 1
) -> Tiling:
    """A node's weights are packed alike in every entry point, so that they are stored once."""
    node = str(ir.Location.current), weights.shape, channels
    tiling = Tiling.choose(
        rows,
        channels,
        b.vectors,
        input_bytes=input_bytes // batches,
        weight_bytes=weights.spec.nbytes // batches,
        packed=b.packings.get(node),
    )
    if isinstance(ir.Location.current, ir.NameLoc):
        b.packings[node] = tiling.blocks
    return tiling


@KERNELS.on(ops.Pool)
def pool(b: KernelBuilder, op: ops.Pool) -> Value | None:
    if not _slides(op):
        return None
    result = op.infer()
    kernel = PoolKernel(op.window, result.shape, b.vectors.lanes, op.reduction, op.kind == "mean")
    return b.dispatch(kernel, result, input=op.input)


@KERNELS.on(ops.Conv)
def depthwise(b: KernelBuilder, op: ops.Conv) -> Value | None:
    if not _slides(op) or op.groups == 1 or op.filter_channels() != (1, op.groups):
        return None
    result = op.infer()
    kernel = DepthwiseKernel(op.window, result.shape, b.vectors.lanes, op.clamp)
    return b.dispatch(kernel, result, **op.operands)


@KERNELS.on(ops.Conv)
def pointwise(b: KernelBuilder, op: ops.Conv) -> Value | None:
    """A 1x1 convolution is a matrix product, whose rows need no addresses of their own."""
    window = op.window
    every_pixel = math.prod(window.size) == 1 and not window.strides and not window.is_padded
    if not _suits_kernels(op) or not every_pixel or op.groups != 1:
        return None
    matrix = b.reshape(op.filter, op.filter_channels())
    return matmul(
        b, ops.Matmul(op.input, matrix, bias=op.bias, residual=op.residual, clamp=op.clamp)
    )


@KERNELS.on(ops.Conv)
def conv(b: KernelBuilder, op: ops.Conv) -> Value | None:
    if not _suits_kernels(op):
        return None
    input, window, result = op.input, op.window, op.infer()
    inputs, outputs = op.filter_channels()
    if inputs <= _FEW_CHANNELS:  # a padded copy is cheap, and makes the inner loop a row long
        input, window = b.pad(input, window.padding), window.unpadded()
    rows = math.prod(result.shape[:-1])
    tiling = _tiling(b, rows, outputs // op.groups, input.spec.nbytes, op.filter)
    grouped = b.reshape(op.filter, (-1, op.groups, outputs // op.groups))
    return b.dispatch(
        ConvKernel(tiling, window, op.groups, op.clamp),
        result,
        input=input,
        filter=b.layout_transform(grouped, "IGO", f"GOI{tiling.blocks.size}o"),
        zeros=b.constant(np.zeros(op.filter.size // outputs, np.float32))
        if window.is_padded
        else None,
        bias=op.bias,
        residual=op.residual,
    )


@KERNELS.on(ops.Matmul)
def matmul(b: KernelBuilder, op: ops.Matmul) -> Value | None:
    if not _suits_kernels(op):
        return None
    *batch, depth, channels = op.rhs.shape
    lhs = b.reshape(op.lhs, (math.prod(batch), -1, depth))
    batches, rows, _ = lhs.shape
    tiling = _tiling(b, rows, channels, lhs.spec.nbytes, op.rhs, batches)
    rhs = b.reshape(op.rhs, (batches, depth, channels))
    product = b.dispatch(
        MatmulKernel(tiling, batches, op.clamp),
        TensorSpec((batches, rows, channels)),
        lhs=lhs,
        rhs=b.layout_transform(rhs, "BIO", f"BOI{tiling.blocks.size}o"),
        bias=op.bias,
        residual=op.residual,
    )
    return b.reshape(product, op.infer().shape)


@KERNELS.on(ops.Attention)
def attention(b: KernelBuilder, op: ops.Attention) -> Value:
    def multiply(lhs: Value, rhs: Value) -> Value:
        product = matmul(b, ops.Matmul(lhs, rhs))
        return b.matmul(lhs, rhs) if product is None else product

    return lower_attention(b, op, multiply)
