"""Regions of interest.

A region lists its first corner, then its exclusive last one. It is cropped to its image.
"""

import itertools
import math

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.pooling import Kind, pool
from netkiln.importers.nnef.handlers.resampling import Method
from netkiln.importers.nnef.registry import handles_each, operation
from netkiln.importers.nnef.windows import Sliding
from netkiln.support import require


class _Regions:
    """Positions are rows of `pixels`. Tensors have the regions as their first axis."""

    def __init__(self, b: NnefBuilder, x: Value, rois: Value, images: Value, size: Ints) -> None:
        self._b, self._rois, self.image = b, rois, x.shape[2:]
        rank, count = len(self.image), images.size
        require(rank and x.size, f"expected images, not {x}")
        require(len(size) == rank and min(size) > 0, f"expected {rank} positive output sizes")
        require(
            rois.shape == (count, 2 * rank) and images.shape in ((count,), (count, 1)),
            f"expected N regions of {2 * rank} coordinates and N indices, not {rois} and {images}",
        )
        self.pixels = b.reshape(b.move_axis(x, 1, -1), (-1, x.shape[1]))
        images = c.checked_indices(b, images, x.shape[0], wrap=False)
        self.first_pixels = b.reshape(images, [count]) * math.prod(self.image)

    def ends(self, axis: int) -> tuple[Value, Value]:
        """As columns."""
        first, last = (
            self._b.slice(self._rois, 1, at, at + 1) for at in (axis, axis + len(self.image))
        )
        return first, last

    def pitch(self, axis: int) -> int:
        return math.prod(self.image[axis + 1 :])

    def placed(self, x: Value, axis: int, rank: int) -> Value:
        """Moves the axes of `x` that follow the regions to `axis` on, among `rank` such axes."""
        after = rank - axis - (x.rank - 1)
        return self._b.reshape(x, (x.shape[0], *[1] * axis, *x.shape[1:], *[1] * after))


@operation
def roi_resample(
    b: NnefBuilder,
    input: Value,
    rois: Value,
    batch_index: Value,
    output_size: Ints,
    method: Method = "symmetric",
) -> Value:
    regions, rank = _Regions(b, input, rois, batch_index, output_size), len(output_size)

    def neighbours(axis: int) -> list[tuple[Value, Value]]:
        """The pixel on each side of every sample, and its weight."""
        (start, stop), count = regions.ends(axis), output_size[axis]
        cells, length = c.counting(count), stop - start
        if method == "aligned":
            places = start + cells * ((length - 1) / max(count - 1, 1))
        else:
            shift = 0.5 * (method == "symmetric")
            places = start + (cells + shift) * (length / count) - shift
        places = b.maximum(b.minimum(places, b.ceil(stop) - 1), b.floor(start))
        places = b.clamp(places, 0, last := regions.image[axis] - 1)
        low, beyond = b.cast(places, np.int64), places - b.floor(places)
        sides = (low, 1 - beyond), (b.minimum(low + 1, last), beyond)
        return [
            (
                regions.placed(at * regions.pitch(axis), axis, rank),
                regions.placed(w, axis, rank + 1),
            )
            for at, w in sides
        ]

    def corner(*sides: tuple[Value, Value]) -> Value:
        offsets, weights = zip(*sides, strict=True)
        rows = c.total([regions.placed(regions.first_pixels, 0, rank), *offsets])
        return b.mul(*b.unified(b.gather(regions.pixels, rows), c.product(weights)))

    corners = itertools.product(*map(neighbours, range(rank)))
    return b.move_axis(c.total(itertools.starmap(corner, corners)), -1, 1)


@handles_each({"avg_roi_align": "mean", "max_roi_align": "max"})
def roi_align(
    kind: Kind,
    b: NnefBuilder,
    input: Value,
    rois: Value,
    batch_index: Value,
    output_size: Ints,
    sampling_rate: Ints,
    resize_method: Method = "symmetric",
) -> Value:
    require(len(sampling_rate) == len(output_size), "expected a sampling rate per output size")
    size = [count * rate for count, rate in zip(output_size, sampling_rate, strict=True)]
    samples = roi_resample(b, input, rois, batch_index, size, resize_method)
    return pool(kind, b, samples, [1, 1, *sampling_rate], Sliding(stride=[1, 1, *sampling_rate]))


@handles_each({"avg_roi_pool": "mean", "max_roi_pool": "max"})
def roi_pool(
    kind: Kind, b: NnefBuilder, input: Value, rois: Value, batch_index: Value, output_size: Ints
) -> Value:
    """Cells are `ceil(length / count)` long and `floor(length / count)` apart.

    Each line of a cell is a segment of pixels, so that the work follows the regions' sizes. Every
    cell gets as many lines as the largest possible one, and the spare ones are empty.
    """
    regions = _Regions(b, input, rois, batch_index, output_size)
    rank = 2 * len(output_size) - 1  # a cell and a line for each axis, but one segment for the last
    starts, factors, volumes = regions.placed(regions.first_pixels, 0, rank), [], []
    for axis, (extent, count) in enumerate(zip(regions.image, output_size, strict=True)):
        first, last = (
            b.cast(b.clamp(c.round_half_up(b, end), 0, extent), np.int64)
            for end in regions.ends(axis)
        )
        length = b.maximum(last - first, 0)
        cells, size = first + length / count * c.counting(count), (length + count - 1) / count
        volumes.append(size)
        if axis == len(output_size) - 1:
            offsets, factor = cells, size
        else:
            lines = c.counting(-(-extent // count))
            offsets = b.unsqueeze(cells, -1) + lines
            factor = b.cast(b.constant(lines) < b.unsqueeze(size, -1), np.int64)
        starts += regions.placed(offsets * regions.pitch(axis), 2 * axis, rank)
        factors.append(regions.placed(factor, 2 * axis, rank))

    reduction: ops.Reduction = "max" if kind == "max" else "sum"
    begins, ends = (b.reshape(x, [-1]) for x in (starts, starts + c.product(factors)))
    sums = b.reshape(b.segment_reduce(regions.pixels, begins, ends, reduction), (*starts.shape, -1))
    pooled = b.move_axis(b.reduce(reduction, sums, range(2, rank, 2), keep=False), -1, 1)
    volume = b.cast(b.along(c.product(volumes), 0, pooled.rank), pooled.dtype)
    return b.select(volume > 0, pooled if kind == "max" else pooled / volume, 0)
