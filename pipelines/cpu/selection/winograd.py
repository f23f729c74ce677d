"""Winograd convolution, where a model of the machine says that it pays."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.strides import Strided
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.cook_toom import Transform
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.matmul import MatmulKernel
from netkiln.pipelines.cpu.outliers import LARGEST_WEIGHT
from netkiln.pipelines.cpu.selection.packing import Packed, dot_for, pack
from netkiln.pipelines.cpu.selection.products import call_conv
from netkiln.pipelines.cpu.tiling import Tiling, best_tile
from netkiln.pipelines.cpu.winograd import (
    INTEGER_GAIN_BITS,
    FilterKernel,
    InputKernel,
    OutputKernel,
    Winograd,
)
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import Convolution, is_float32
from netkiln.pipelines.targets import VectorUnit
from netkiln.support import Shape, TensorSpec
from netkiln.support.sizes import evaluated, indicator, symbols_in


class Plan(NamedTuple):
    y_axis: Transform
    x_axis: Transform
    least_pixels: int = 0  # with fewer, a run convolves directly, which reads far fewer weights


# Costs are in vector multiply-adds of floats.
_INTEGER_STEP_COST = 1.3
_WEIGHT_COST = 0.35  # for each byte that comes from memory, meanwhile
_TRANSFORM_COST = 0.35  # for each byte of a plane
_DISPATCH_COST = 30_000
_LEAST_GAIN = 0.9
_LONGEST_TILE = 5
_TRIED_SYMBOLS = sorted({round(2 ** (n / 2)) for n in range(19)})
_MOST_PRODUCTS = 10  # along an axis, which bounds the scratch memory


def _product_cost(
    unit: VectorUnit, op: Convolution, rows: int, depth: int, weight_size: int
) -> float:
    dot, channels = dot_for(unit, op), op.filter.shape[-1]
    step = best_tile(rows, channels, unit, dot).cost * (1 if dot == Dot() else _INTEGER_STEP_COST)
    return depth * max(step / dot.kr, channels * weight_size * _WEIGHT_COST)


def _cost(unit: VectorUnit, op: Convolution, winograd: Winograd) -> float:
    (inputs, outputs), size = op.filter_channels(), op.input.dtype.itemsize
    transforms = winograd.tiles * (inputs * size + outputs * 4) * _TRANSFORM_COST
    per_plane = _product_cost(unit, op, winograd.tiles, inputs, size) + transforms
    return winograd.planes * per_plane + 2 * _DISPATCH_COST


def _transforms(axis: WindowAxis, *, in_integers: bool) -> list[Transform]:
    tried = (Transform(tile, axis.size, axis.stride) for tile in range(1, _LONGEST_TILE + 1))
    small = (t for t in tried if max(t.products, t.patch) <= _MOST_PRODUCTS)
    return [t for t in small if t.is_accurate(in_integers=in_integers)]


def _winograd(op: Convolution, plan: Plan, images: Shape) -> Winograd:
    top, left = (axis.before for axis in op.window.axes)
    return Winograd(plan.y_axis, plan.x_axis, images, (top, left))


def _cheapest(unit: VectorUnit, op: Convolution) -> Plan | None:
    """With symbols, the one that falls least short of the best for any size by itself."""
    shape, depth = op.infer().shape[:-1], math.prod(op.filter.shape[:-1])
    values = (dict.fromkeys(symbols_in(*shape), n) for n in _TRIED_SYMBOLS)
    sizes = sorted({tuple(max(evaluated(n, at), 1) for n in shape) for at in values}, key=math.prod)
    itemsize = op.filter.dtype.itemsize
    direct = np.array(
        [_product_cost(unit, op, math.prod(images), depth, itemsize) for images in sizes]
    )
    choices = (_transforms(axis, in_integers=not is_float32(op)) for axis in op.window.axes)
    plans = list(itertools.starmap(Plan, itertools.product(*choices)))
    costs = np.array(
        [[_cost(unit, op, _winograd(op, p, images)) for images in sizes] for p in plans]
    )
    if not plans or not (pays := costs < direct * _LEAST_GAIN).any():
        return None
    costs = np.where(pays, costs, direct)
    # Small sizes wait for the weights, whose cost the model tends to understate.
    excess = costs / costs.min(0) - 1
    best = int((2 * excess[:, 0] + excess.max(1) + excess.mean(1)).argmin())
    if pays[best, 0] or not pays[best].any():
        return plans[best] if pays[best, 0] else None
    return plans[best]._replace(least_pixels=math.prod(sizes[pays[best].argmax()]))


def _keeps_range(op: Convolution) -> bool:
    """Integers may wrap around on the way, as long as the scaled result does not."""
    assert op.filter.constant is not None
    if isinstance(op, ops.Conv):
        return is_float32(op) and bool(np.abs(op.filter.constant).max() < LARGEST_WEIGHT)
    centered = op.filter.constant - np.array(op.weight_zero_points)
    largest = 255 * np.abs(centered).sum((0, 1, 2)).max()
    return op.input.dtype == np.int16 and bool(largest << INTEGER_GAIN_BITS < 2**31)


def _plan(b: CpuBackEnd, op: Convolution) -> Plan | None:
    window = op.window
    is_plain = window.rank == 2 and op.groups == 1 and not window.dilations
    if not b.options.winograd or not is_plain or op.filter.constant is None:
        return None
    if math.prod(window.size) == 1 or op.input.shape[-1] < b.vectors.lanes or not _keeps_range(op):
        return None
    return b.once_per_node((op.filter.spec, window), lambda: _cheapest(b.vectors, op))


@selects(ops.Conv, ops.QuantizedConv, when=_plan, benefit=1)
def winograd_conv(b: CpuBackEnd, op: Convolution, destination: Destination) -> Value:
    plan, result, dtype = _plan(b, op), op.infer(), op.input.dtype
    assert plan is not None
    (batch, *image_size, _), (inputs, outputs) = result.shape, op.filter_channels()
    pixels = batch * math.prod(image_size)
    is_used = indicator(pixels >= plan.least_pixels) if plan.least_pixels else 1
    winograd = _winograd(op, plan, (batch * is_used, *image_size))
    planes, tiles, lanes = winograd.planes, winograd.tiles, b.vectors.lanes
    width, is_exact = lanes * 4 // dtype.itemsize, isinstance(op, ops.QuantizedConv)
    image = {"input": b.view(op.input), "padding": View.whole(b.constant(np.zeros(inputs, dtype)))}
    patches = b.dispatch(
        InputKernel(winograd, inputs, width),
        Destination.new(TensorSpec((planes if is_exact else planes + 1, tiles, inputs), dtype)),
        **image,
    )
    taps = b.reshape(op.filter, (-1, inputs, outputs))
    packed = pack(
        b, op, taps, tiles, taps.shape[0] * tiles * inputs * dtype.itemsize, are_taps=True
    )
    _, blocks, steps, pitch = packed.operands["weights"].layout.shape
    weights = b.dispatch(
        FilterKernel(planes, blocks, steps, width),
        Destination.new(TensorSpec((planes, blocks, steps, pitch), dtype), at_load=True),
        factors=b.constant(winograd.filter_factors(in_integers=is_exact)),
        **packed.operands,
    )
    products = b.dispatch(
        MatmulKernel(packed.dot, packed.tiling, planes, side_by_side=False),
        Destination.new(TensorSpec((planes, tiles, outputs), result.dtype)),
        planes * tiles * inputs * outputs,
        input=patches,
        weights=weights,
    )
    last_plane = replace(Strided.dense((tiles, inputs)), offset=planes * tiles * inputs)
    direct = {} if is_exact else {"outliers": View(patches, last_plane), **image, **packed.operands}
    kernel = OutputKernel(winograd, outputs, lanes)
    written = b.dispatch(kernel, destination, planes=products, **direct)
    if not plan.least_pixels:
        return written
    # Both are dispatched, and one has nothing to do. A branch would cost a wait for the device.
    rest = _as_direct(op, packed, pixels * (1 - is_used))
    return call_conv(b, op, rest, replace(destination, partly_written=written))


def _as_direct(op: Convolution, packed: Packed, rows: int) -> Packed:
    """The same weights, for a direct convolution of so many pixels."""
    weights, blocks = packed.operands["weights"].storage, packed.tiling.blocks
    panels, taps, steps, pitch = weights.shape
    sizes = {"input_bytes": op.input.spec.nbytes, "weight_bytes": weights.spec.nbytes}
    tiling = Tiling.choose(rows, blocks, packed.tiling.mr, **sizes, batches=1)
    whole = View(weights, Strided.dense((1, panels, taps * steps, pitch)))
    return Packed(packed.dot, tiling, packed.operands | {"weights": whole})
