"""Convolutions and matrix products, of floats and of codes."""

import math
from dataclasses import replace

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.dialect.attributes import with_sizes
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.blocks import stored_blocks
from netkiln.pipelines.fusion.selection import (
    Convolution,
    Quantized,
    is_float32,
    is_pointwise,
    matrices_of,
)
from netkiln.pipelines.fusion.tables import shared_with_lookups
from netkiln.pipelines.gpu.back_end import GpuBackEnd, selects
from netkiln.pipelines.gpu.blocks import BlockFormat
from netkiln.pipelines.gpu.costs import register_room
from netkiln.pipelines.gpu.dots import ByteDot, ColorDot, Dot
from netkiln.pipelines.gpu.gemm import NO_WINDOW, GemmKernel, Product
from netkiln.pipelines.gpu.memory import LANES
from netkiln.pipelines.gpu.selection.lines import call_reduce
from netkiln.pipelines.gpu.tensor_cores import TensorCoreDot
from netkiln.pipelines.gpu.tuning import choices_for
from netkiln.pipelines.passes.precision import fit_in
from netkiln.support import TensorSpec, bits_of, is_fixed
from netkiln.support.dtypes import ALL_DTYPES
from netkiln.support.sizes import typical

_FEW_CHANNELS = 4  # which are read where they lie, even in planes


def _has_dot(b: GpuBackEnd, op: Op) -> bool:
    if isinstance(op, Quantized):
        input, weights = op.operands.values()
        are_bytes = bits_of(input.dtype) == bits_of(weights.dtype) == 8
        return b.gpu.has_byte_dot and are_bytes and is_fixed(*weights.shape)
    return is_float32(op)


@selects(ops.Matmul, ops.QuantizedMatmul, when=_has_dot)
def matmul(b: GpuBackEnd, op: ops.Matmul | ops.QuantizedMatmul, destination: Destination) -> Value:
    *batch, depth, columns = op.rhs.shape
    count = math.prod(batch)
    product = Product(count, (math.prod(op.lhs.shape[len(batch) : -1]),), depth, columns)
    input = b.view(op.lhs, (count, product.rows, depth))
    matrices = b.reshape(op.rhs, (count, depth, columns))
    return _multiply(b, op, _dot_for(b, op, matrices), product, input, matrices, destination)


@selects(ops.Conv, ops.QuantizedConv, when=_has_dot)
def conv(b: GpuBackEnd, op: Convolution, destination: Destination) -> Value:
    (channels, outputs), pixels = op.filter_channels(), op.infer().shape[:-1]
    product = Product(op.groups, pixels, channels, outputs // op.groups, op.window, True)
    image = op.input.shape[:-1]
    if is_pointwise(op):
        product = replace(product, pixels=(image := (product.rows,)), window=NO_WINDOW)
    is_narrow = op.input.shape[-1] <= _FEW_CHANNELS
    storage, layout = b.view(op.input, (*image, op.groups, channels), by_element=is_narrow)
    input = View(storage, layout.transposed((len(image), *range(len(image)), len(image) + 1)))
    dot = _dot_for(b, op, matrices := matrices_of(b, op))
    if dot == Dot() and channels == ColorDot.live:
        taps = b.reshape(matrices, (op.groups, -1, channels, product.columns))
        matrices = b.reshape(b.pad_axis(taps, 2, 0, 1), (op.groups, -1, product.columns))
        dot, product = ColorDot(), replace(product, channels=LANES)
    return _multiply(b, op, dot, product, input, matrices, destination)


def _multiply(
    b: GpuBackEnd,
    op: Op,
    dot: Dot,
    product: Product,
    input: View,
    matrices: Value,
    destination: Destination,
) -> Value:
    result, blocks = op.infer(), stored_blocks(op) if dot == Dot() else None
    if blocks:
        operands = {name: _by_product(b, product, x) for name, x in blocks.operands.items()}
        operands["weights"] = operands.pop("codes")
    else:
        weights = _packed(b, dot, matrices)
        if isinstance(op, ops.Matmul) and dot.packed == 1:
            weights = shared_with_lookups(b, op.rhs, weights, product.columns)
        operands = {"weights": weights}
    if isinstance(op, Quantized) and op.input_zero_point:
        destination = destination.after_adding(_offsets(b, op))
    # Of two choices, one has nothing to do. A branch would cost a wait for the device.
    for tiling, is_used in choices_for(b.gpu, dot, product):
        resident = register_room(dot, with_sizes(product, typical), tiling)
        kernel = GemmKernel(
            tiling.threads,
            product,
            dot,
            tiling,
            BlockFormat(blocks.bits, blocks.block) if blocks else None,
            resident=resident,
            is_used=is_used,
        )
        if tiling.splits == 1:
            written = b.dispatch(kernel, destination, op.multiply_adds, input=input, **operands)
        else:
            parts = Destination.new(TensorSpec((tiling.splits, *result.shape), result.dtype))
            sums = b.dispatch(kernel, parts, op.multiply_adds, input=input, **operands)
            written = call_reduce(b, "sum", sums, (1, tiling.splits, result.size), destination)
        destination = replace(destination, partly_written=written)
    return written


def _by_product(b: GpuBackEnd, product: Product, operand: Value) -> View:
    """As [product, row, column], where it lies, so that a look-up can read the same copy."""
    if not product.side_by_side:
        return b.view(operand, (product.count, -1, product.columns))
    storage, layout = b.view(operand, (-1, product.count, product.columns))
    return View(storage, layout.transposed((1, 0, 2)))


def _dot_for(b: GpuBackEnd, op: Op, matrices: Value) -> Dot:
    if isinstance(op, Quantized):
        return ByteDot(
            b.options.target.device, next(iter(op.operands.values())).dtype, op.input_zero_point
        )
    precision = b.options.precision
    if (
        precision != "f32"
        and b.options.multiplies_halves
        and fit_in(matrices, ALL_DTYPES[precision])
    ):
        return TensorCoreDot(precision)
    return Dot()


def _packed(b: GpuBackEnd, dot: Dot, matrices: Value) -> View:
    """As [product, word, column...]. Float32 weights serve as they are."""
    if dot.packed == 1:
        return b.view(matrices)
    if isinstance(dot, TensorCoreDot):
        halves = np.asarray(matrices.constant).astype(ALL_DTYPES[dot.precision])
        matrices = b.constant(halves.view(np.int16))
    words = b.layout_transform(matrices, "BIO", f"BIO{dot.packed}i")
    return View.whole(b.reshape(words, (*words.shape[:2], -1)))


def _offsets(b: GpuBackEnd, op: Quantized) -> Value:
    """The kernel multiplies the input's codes with their zero point still in them."""
    _, weights = op.operands.values()
    axes = (
        tuple(range(weights.rank - 1)) if isinstance(op, ops.QuantizedConv) else (weights.rank - 2,)
    )
    if weights.constant is None:
        sums = b.reduce("sum", b.cast(weights, np.int32), axes)
    else:
        sums = b.constant(weights.constant.sum(axes, np.int32, keepdims=True))
    return b.with_rank(sums * -op.input_zero_point, len(op.infer().shape))
