"""Chooses a convolution's tiles, and whether to fuse its steps, by a model of the machine."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netkiln.artifact.record import LOCAL_MEMORY
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.tiling import Tiling, best_tile
from netkiln.pipelines.cpu.winograd.cook_toom import (
    INTEGER_POINTS,
    MOST_POINTS,
    MOST_POINTS_ON_BOTH_AXES,
)
from netkiln.pipelines.cpu.winograd.tiles import TiledAxis, Winograd
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import F32
from netkiln.pipelines.vector_units import VectorUnit
from netkiln.support import Shape
from netkiln.support.sizes import evaluated, symbols_in, typical

# Costs are in vector multiply-adds of floats.
_WORD_STEP_COST = 1.3
_SHARED_CACHE_COST = 0.15  # for each byte of weights that comes from L3
_PLANE_COST = 0.35  # for each byte of a plane that goes from one kernel to the next
_VECTOR_COST = 3  # of each axis's transform, for each vector of a plane that stays in the cache
_TILE_COST = 150  # for a tile's addresses and its test for outliers
# Planes of bytes fit in L2 where those of floats do not, and hold no outliers.
_BYTE_PLANE_SHARE = 0.4  # of the plane's and the tile's costs
_SUM_COST = 2  # to start and store a vector of sums
_DISPATCH_COST = 30_000
_LEAST_GAIN = 0.9

_TRIED_SYMBOLS = sorted({round(2 ** (n / 2)) for n in range(19)})
_MOST_PRODUCTS = 10  # along an axis, which bounds the scratch memory
_MOST_PIECES = 4  # of a filter, since each has code of its own
_LEAST_ROW_BLOCKS = 8  # for threads to share
_MOST_BLOCK_ROWS = 24
_SHARED_CACHES = 8  # about how many times its L2 a core has of L3
_OTHER_SCRATCH_BYTES = 64 * 1024


class Plan(NamedTuple):
    y_tile: int
    y_pieces: int
    x_tile: int
    x_pieces: int
    block_rows: int = 0  # the tiles that a fused kernel holds at once
    least_pixels: int = 0  # with fewer, a run convolves directly, which reads far fewer weights


@dataclass(frozen=True)
class Layer:
    """A convolution of one group. One in 1-D has images that are one pixel wide."""

    axes: tuple[WindowAxis, WindowAxis]
    images: Shape  # the batch, height and width of the input
    inputs: int
    outputs: int
    itemsize: int
    dot: Dot
    byte_axes: int = 0  # for a `ByteDot`: along how many the transforms fit in bytes
    direct_share: float = 1  # of a direct convolution's cost, if that has a faster `Dot`

    @property
    def pixels(self) -> int:
        batch, *image = self.images
        return batch * math.prod(map(WindowAxis.positions, self.axes, image))

    def tiled(self, plan: Plan) -> Winograd:
        batch, height, width = self.images
        down = TiledAxis(self.axes[0], height, plan.y_tile, plan.y_pieces)
        return Winograd(batch, down, TiledAxis(self.axes[1], width, plan.x_tile, plan.x_pieces))


@lru_cache(maxsize=256)  # since each of the three passes asks
def cheapest(unit: VectorUnit, layer: Layer) -> Plan | None:
    """With symbols, the one that falls least short of the best for any size by itself."""
    sized = sorted(set(_at_tried_sizes(layer)), key=lambda each: each.pixels)
    if not sized or not (plans := list(_plans(unit, sized[-1]))):
        return None
    depth = layer.inputs * math.prod(axis.size for axis in layer.axes)
    direct = np.array([_product_cost(unit, each, each.pixels, depth) for each in sized])
    has_depth_dot = layer.dot.sums == F32 and layer.inputs % unit.lanes == 0
    direct *= min(layer.outputs / unit.lanes if has_depth_dot else 1, layer.direct_share)
    costs = np.array([[_cost(unit, each, plan) for each in sized] for plan in plans])
    if not (pays := costs < direct * _LEAST_GAIN).any():
        return None
    costs = np.where(pays, costs, direct)
    # Small sizes wait for the weights, whose cost the model tends to understate.
    excess = costs / np.minimum(costs.min(0), direct) - 1
    best = int((2 * excess[:, 0] + excess.max(1) + excess.mean(1)).argmin())
    if not pays[best].any():
        return None
    if pays[best, 0] or layer.byte_axes:
        return plans[best]
    return plans[best]._replace(least_pixels=sized[pays[best].argmax()].pixels)


def _at_tried_sizes(layer: Layer) -> Iterator[Layer]:
    pads = (size for axis in layer.axes for size in axis)
    names = symbols_in(*layer.images, *pads)
    for values in (dict.fromkeys(names, n) for n in _TRIED_SYMBOLS):
        y, x = (WindowAxis(*(max(evaluated(n, values), 0) for n in axis)) for axis in layer.axes)
        least = 1, y.span - y.before - y.after, x.span - x.before - x.after
        images = tuple(
            max(evaluated(n, values), low, 1) for n, low in zip(layer.images, least, strict=True)
        )
        yield replace(layer, axes=(y, x), images=images)


def _plans(unit: VectorUnit, layer: Layer) -> Iterator[Plan]:
    for plan in _byte_plans(layer) if layer.byte_axes else _tiles(layer):
        yield plan
        if layer.itemsize != 2 and (rows := _block_rows(unit, layer, layer.tiled(plan))):
            yield plan._replace(block_rows=rows)


def _byte_plans(layer: Layer) -> list[Plan]:
    """Along one axis, the filter's three lines are pieces, and so add up within the product."""
    return [Plan(1, 3, 2, 1), Plan(2, 1, 2, 1)][: layer.byte_axes]


def _tiles(layer: Layer) -> Iterator[Plan]:
    is_exact = layer.dot.sums != F32
    for y, x in itertools.product(*map(_tilings, layer.axes)):
        fewer, more = sorted([y.transform.points, x.transform.points])
        most = INTEGER_POINTS if is_exact else MOST_POINTS_ON_BOTH_AXES if fewer else MOST_POINTS
        if 0 < more <= most and y.pieces * x.pieces <= (1 if is_exact else _MOST_PIECES):
            yield Plan(y.tile, y.pieces, x.tile, x.pieces)


def _tilings(window: WindowAxis) -> Iterator[TiledAxis]:
    yield from [TiledAxis(window, 0, 1)] * (window.size <= _MOST_PRODUCTS)
    if window.stride > 1 and window.dilation > 1:
        return
    for tile, pieces in itertools.product(range(2, MOST_POINTS + 1), range(1, _MOST_PIECES + 1)):
        transform = (axis := TiledAxis(window, 0, tile, pieces)).transform
        is_small = max(transform.products, transform.patch) <= _MOST_PRODUCTS
        if (
            is_small
            and transform.taps > window.stride
            and (pieces - 1) * transform.taps < window.size
        ):
            yield axis


def _block_rows(unit: VectorUnit, layer: Layer, winograd: Winograd) -> int:
    """As many as the cache holds. If the weights can stay there too, few are enough."""
    mr = best_tile(winograd.tiles, layer.outputs, unit, layer.dot).mr
    most = min(_rows_within(unit.cache_bytes, layer, winograd), _MOST_BLOCK_ROWS)
    if not streams_weights(unit, layer, winograd):
        most = min(most, 2 * mr)
    return min(most, ceil_div(winograd.tiles, _LEAST_ROW_BLOCKS * mr) * mr) // mr * mr


def _rows_within(scratch_bytes: int, layer: Layer, winograd: Winograd) -> int:
    patch, products = winograd.pieces * layer.inputs * layer.itemsize, layer.outputs * 4
    per_row = (winograd.planes + 1) * (
        patch + products if layer.byte_axes else max(patch, products)
    )
    return (scratch_bytes - _OTHER_SCRATCH_BYTES) // per_row


def fused_tiling(plan: Plan, layer: Layer, tiling: Tiling) -> tuple[Tiling, int] | None:
    """And the most rows of a block, which may be MR over the plan's and must fit in a worker."""
    room = _rows_within(LOCAL_MEMORY, layer, layer.tiled(plan))
    for rows in (plan.block_rows, room - tiling.mr) if plan.block_rows else ():
        blocked, capacity = tiling.in_blocks_of(rows)
        if capacity <= room:
            return blocked, capacity
    return None


def streams_weights(unit: VectorUnit, layer: Layer, winograd: Winograd) -> bool:
    weights = winograd.planes * winograd.pieces * layer.inputs * layer.outputs
    return weights * layer.itemsize > unit.cache_bytes // 2


def streams_images(unit: VectorUnit, layer: Layer) -> bool:
    """Smaller ones wait in L3, from where they come fast enough unasked."""
    size = typical(layer.pixels) * (layer.inputs + layer.outputs) * layer.itemsize
    return size > _SHARED_CACHES * unit.cache_bytes


def _product_cost(
    unit: VectorUnit, layer: Layer, rows: int, depth: int, rereading: float = 0
) -> float:
    dot, channels, fetching = layer.dot, layer.outputs, unit.byte_cost + rereading
    step = best_tile(rows, channels, unit, dot).cost * (
        _WORD_STEP_COST if layer.itemsize == 2 else 1
    )
    sums = rows * ceil_div(channels, unit.lanes) * _SUM_COST
    return depth * max(step / dot.kr, channels * layer.itemsize * fetching) + sums


def _cost(unit: VectorUnit, layer: Layer, plan: Plan) -> float:
    winograd = layer.tiled(plan)
    tiles, depth = winograd.tiles, winograd.pieces * layer.inputs
    share = _BYTE_PLANE_SHARE if layer.byte_axes else 1
    of_tiles = tiles * _TILE_COST * share
    if not plan.block_rows:
        transforms = tiles * (depth * layer.itemsize + layer.outputs * 4) * _PLANE_COST * share
        per_plane = _product_cost(unit, layer, tiles, depth) + transforms
        return winograd.planes * per_plane + of_tiles + 2 * _DISPATCH_COST
    blocks, axes = ceil_div(tiles, plan.block_rows), 1 + (winograd.x_axis.transform.patch > 1)
    again = blocks * _SHARED_CACHE_COST if streams_weights(unit, layer, winograd) else 0
    vectors = winograd.pieces * ceil_div(layer.inputs * layer.itemsize, 4 * unit.lanes) + ceil_div(
        layer.outputs, unit.lanes
    )
    products = _product_cost(unit, layer, tiles, depth, again)
    total = winograd.planes * (products + tiles * vectors * axes * _VECTOR_COST) + of_tiles
    return total * (1 + 0.5 / blocks)  # a thread waits for the last block
