"""Winograd convolution, where a model of the machine says that it pays."""

import itertools
import math

import numpy as np

from netkiln._specs import TensorSpec
from netkiln.dialect import Value, ops
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.kernels.builder import Destination, KernelBuilder
from netkiln.pipelines.kernels.cook_toom import Transform
from netkiln.pipelines.kernels.dots import Dot
from netkiln.pipelines.kernels.matmul import MatmulKernel
from netkiln.pipelines.kernels.selection.packing import pack
from netkiln.pipelines.kernels.selection.registry import is_float32, selects
from netkiln.pipelines.kernels.tiling import best_tile
from netkiln.pipelines.kernels.winograd import InputKernel, OutputKernel, Winograd
from netkiln.pipelines.targets import VectorUnit

# Costs are in vector multiply-adds.
_WEIGHT_COST = 1.4  # for each that comes from memory, meanwhile
_TRANSFORM_COST = 1.4  # for each element of a plane
_DISPATCH_COST = 30_000
_LEAST_GAIN = 0.9
_LONGEST_TILE = 5
_MOST_PRODUCTS = 10  # along an axis, which bounds the scratch memory


def _product_cost(unit: VectorUnit, rows: int, depth: int, channels: int) -> float:
    arithmetic = best_tile(rows, channels, unit, Dot()).cost
    return depth * max(arithmetic, channels * _WEIGHT_COST)


def _cost(unit: VectorUnit, winograd: Winograd, inputs: int, outputs: int) -> float:
    transforms = winograd.tiles * (inputs + outputs) * _TRANSFORM_COST
    per_plane = _product_cost(unit, winograd.tiles, inputs, outputs) + transforms
    return winograd.planes * per_plane + 2 * _DISPATCH_COST


def _transforms(axis: WindowAxis) -> list[Transform]:
    tried = (Transform(tile, axis.size, axis.stride) for tile in range(1, _LONGEST_TILE + 1))
    return [t for t in tried if t.is_accurate and max(t.products, t.patch) <= _MOST_PRODUCTS]


def _cheapest(unit: VectorUnit, op: ops.Conv) -> tuple[Transform, Transform] | None:
    (inputs, outputs), images = op.filter_channels(), op.infer().shape[:-1]
    direct = _product_cost(unit, math.prod(images), op.filter.size // outputs, outputs)
    costs = {
        (down, across): _cost(unit, Winograd(down, across, images), inputs, outputs)
        for down, across in itertools.product(*map(_transforms, op.window.axes))
    }
    best = min(costs, key=costs.__getitem__, default=None)
    return best if best and costs[best] < direct * _LEAST_GAIN else None


def _choice(b: KernelBuilder, op: ops.Conv) -> tuple[Transform, Transform] | None:
    window, weights = op.window, op.filter.constant
    is_plain = window.rank == 2 and op.groups == 1 and not window.dilations and is_float32(op)
    if not b.allows_winograd or not is_plain or weights is None:
        return None
    if op.input.shape[-1] < b.vectors.lanes:
        return None
    return b.once_per_node((op.filter.spec, window), lambda: _cheapest(b.vectors, op))


@selects(ops.Conv, when=_choice, benefit=1)
def winograd_conv(b: KernelBuilder, op: ops.Conv, destination: Destination) -> Value:
    transforms = _choice(b, op)
    assert transforms is not None
    winograd, (inputs, outputs) = Winograd(*transforms, op.infer().shape[:-1]), op.filter_channels()
    planes, tiles, lanes = winograd.planes, winograd.tiles, b.vectors.lanes
    top, left = (axis.before for axis in op.window.axes)
    patches = b.dispatch(
        InputKernel(winograd, inputs, lanes, (top, left)),
        Destination.new(TensorSpec((planes, tiles, inputs))),
        input=b.view(op.input),
        padding=b.constant(np.zeros(inputs, np.float32)),
    )
    spread = np.kron(*(transform.matrices[1] for transform in transforms))
    weights = spread @ np.asarray(op.filter.constant).reshape(-1, inputs * outputs)
    matrices = b.constant(weights.reshape(planes, inputs, outputs), np.float32)
    packed = pack(b, op, matrices, tiles, patches.spec.nbytes)
    products = b.dispatch(
        MatmulKernel(packed.dot, packed.tiling, planes, side_by_side=False),
        Destination.new(TensorSpec((planes, tiles, outputs))),
        patches.size * outputs,
        input=patches,
        **packed.operands,
    )
    return b.dispatch(OutputKernel(winograd, outputs, lanes), destination, planes=products)
