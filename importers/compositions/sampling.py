"""Reading channels-first images at given points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.ops.checks import common_dtype, common_shape
from netkiln.importers.compositions.formulas import product, total
from netkiln.importers.compositions.resampling import cubic_weight
from netkiln.importers.compositions.shapes import pick
from netkiln.support import Kind, maximum, require, require_all
from netkiln.support.dtypes import promote_types
from netkiln.support.sizes import indicator

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]
ModeName: TypeAlias = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]

INTERPOLATIONS: dict[ModeName, Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_SHARPNESS = -0.75


@dataclass(frozen=True)
class Sampler:
    """A grid is [image, ..., coordinate], with the coordinate along the last axis first.

    -1 and 1 are the centers of the outermost cells if it `aligns_corners`, and else their edges.
    """

    b: Builder
    interpolation: Interpolation
    padding: Padding
    aligns_corners: bool

    def sample(self, x: Value, grid: Value) -> Value:
        return self.read(x, self.places(x, grid))

    def places(self, x: Value, grid: Value) -> list[Value]:
        """The grid's points in cells, as [image, ...] for each axis of the images."""
        b, image, problem = self.b, x.shape[2:], f"{grid} is no grid of points in {x}"
        require(x.rank == grid.rank > 2, problem)
        common_shape((grid.shape[0], grid.shape[-1]), (x.shape[0], len(image)), problem)
        require_all((extent > 0 for extent in image), f"{x} has no cells")
        grid = b.cast(grid, promote_types(common_dtype(grid, kinds=Kind.FLOAT), np.float32))
        shifted = (pick(b, grid, -1, at) + 1 for at in reversed(range(len(image))))
        return [
            each / 2 * (extent - 1) if self.aligns_corners else (each * extent - 1) / 2
            for each, extent in zip(shifted, image, strict=True)
        ]

    def read(self, x: Value, places: Sequence[Value]) -> Value:
        """Each point sums a few rows of channels. The padding applies to each of those."""
        b, (images, channels, *image), points = self.b, x.shape, places[0].shape
        common_dtype(x, kinds=Kind.FLOAT)
        cells, weights = zip(
            *(self._taps(p, at, len(image)) for at, p in enumerate(places)), strict=True
        )
        count = images * math.prod(image)
        rows = b.reshape(b.move_axis(x, 1, -1), (count, channels))
        sources = b.along(b.cast(b.iota(images), np.int32), len(image), cells[0].rank)
        for each, extent in zip(cells, image, strict=True):
            sources = sources * extent + self._inside(each, extent)
        if self.padding == "zeros":  # a row of them, since a weight of 0 would not hide a NaN
            rows = b.pad_axis(rows, 0, 0, 1)
            for each, extent in zip(cells, image, strict=True):
                sources = b.select((each >= 0) & (each < extent), sources, count)
        taps = math.prod(sources.shape[: len(image)]), math.prod(points)
        if self.interpolation == "nearest":
            y = b.gather(rows, b.reshape(sources, taps[1:]))
        else:
            shares = b.reshape(b.cast(product(weights), x.dtype), taps)
            y = b.emit(ops.Resample(rows, b.reshape(sources, taps), shares, 0))
        return b.move_axis(b.reshape(y, (*points, channels)), -1, 1)

    def _taps(self, places: Value, axis: int, rank: int) -> tuple[Value, Value]:
        """The cells around the places and their weights, along one of `rank` new leading axes."""
        b = self.b
        places = b.with_rank(places, rank + places.rank)
        if self.interpolation == "nearest":
            return b.round(places), b.constant(1, places.dtype)
        is_cubic, floors = self.interpolation == "cubic", b.floor(places)
        steps = b.constant([-1, 0, 1, 2] if is_cubic else [0, 1], places.dtype)
        offsets = b.along(steps, axis, places.rank)
        distances = b.abs(places - floors - offsets)
        return floors + offsets, cubic_weight(
            b, distances, _SHARPNESS
        ) if is_cubic else 1 - distances

    def _inside(self, cells: Value, extent: int) -> Value:
        b = self.b
        cells = self.reflected(cells, extent) if self.padding == "reflection" else cells
        return b.minimum(b.maximum(b.cast(cells, np.int32), 0), extent - 1)

    def reflected(self, places: Value, extent: int) -> Value:
        """The mirrors stand at -1 and 1."""
        b, margin = self.b, 0 if self.aligns_corners else 0.5
        period = maximum(2 * (extent - self.aligns_corners), 1)
        distances = places + margin
        return b.abs(distances - b.round(distances / period) * period) - margin


def affine_grid(
    b: Builder, matrices: Value, shape: Sequence[int], aligns_corners: bool, *, lone: int = 0
) -> Value:
    """The grid that each matrix makes of the cells of an image of `shape`.

    `lone` is the coordinate of an axis's only cell.
    """
    image, problem = shape[2:], f"{matrices} are no affine maps for images of {list(shape)}"
    require(image, problem)
    common_shape(matrices.shape, (shape[0], len(image), len(image) + 1), problem)
    dtype, rank = common_dtype(matrices, kinds=Kind.FLOAT), len(shape)

    def column(at: int) -> Value:
        return b.reshape(pick(b, matrices, 2, at), (shape[0], *[1] * len(image), len(image)))

    def coordinates(axis: int) -> Value:
        extent = image[axis]
        doubled = b.cast(2 * b.iota(extent) + (1 - extent + lone * indicator(extent < 2)), dtype)
        return b.along(doubled / maximum(extent - aligns_corners, 1), axis + 1, rank)

    axes = enumerate(reversed(range(len(image))))
    return total(column(at) * coordinates(axis) for at, axis in axes) + column(len(image))


def displaced_taps(
    b: Builder, x: Value, window: Window, offsets: Value, mask: Value | None, groups: int
) -> Value:
    """What a deformable convolution reads, with the taps of each channel in its place.

    The channels of the offsets count [group, tap, axis], and those of the mask [group, tap].
    """
    (images, channels, *image), rank = x.shape, window.rank
    points, taps = window.output_shape(tuple(image)), math.prod(window.size)
    require(groups > 0 and channels % groups == 0, f"{x} does not form {groups} groups")
    common_shape(
        offsets.shape, (images, groups * taps * rank, *points), f"{offsets} do not fit {x}"
    )
    shifts = b.reshape(offsets, (images * groups, *window.size, rank, *points))

    def places(at: int) -> Value:
        tap = b.along(b.iota(window.size[at]), at, 2 * rank)
        cells = window.axes[at].input_at(b.along(b.iota(points[at]), rank + at, 2 * rank), tap)
        return pick(b, shifts, 1 + rank, at) + b.cast(cells, offsets.dtype)

    grouped = b.reshape(x, (images * groups, channels // groups, *image))
    y = Sampler(b, "linear", "zeros", False).read(grouped, list(map(places, range(rank))))
    if mask is not None:
        common_shape(mask.shape, (images, groups * taps, *points), f"{mask} does not fit {x}")
        y *= b.reshape(mask, (images * groups, 1, *y.shape[2:]))
    return b.reshape(y, (images, channels * taps, *points))
