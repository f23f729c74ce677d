"""Non-maximum suppression, and the pooling of regions of interest."""

import math
from typing import Literal, NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers.compositions.formulas import round_half_away
from netkiln.importers.compositions.indexing import counting, gather_batched
from netkiln.importers.compositions.shapes import pick
from netkiln.support import maximum, minimum, provably, require

_SAMPLES_ALWAYS_TAKEN = 128  # along an axis of a bin


class Ranking(NamedTuple):
    """Rows of candidates, best first."""

    order: Value  # their int64 positions among the boxes
    kept: Value  # a mask


def suppress(
    b: Builder,
    boxes: Value,
    scores: Value,
    eligible: Value | None,
    threshold: Value | float,
    limit: Value | int | None = None,
    *,
    candidates: int | None = None,
    plus_one: bool = False,
    nan_overlaps: bool = False,
) -> Ranking:
    """`kiln.non_max_suppression` along the last axis of `scores`, of which `eligible` is a mask.

    `boxes` is [..., n, 4]. Its leading axes are the first of the scores', and the others share it,
    as classes may. Only the best `candidates` of a row take part, whether eligible or not. Of
    equal scores the first is the best.
    """
    problem = f"the boxes {boxes} do not fit the scores {scores}"
    require(2 <= boxes.rank <= scores.rank + 1, problem)
    (*leading, count), axis = scores.shape, scores.rank - 1
    common_shape(boxes.shape, (*leading[: boxes.rank - 2], count, 4), problem)
    count = count if candidates is None else minimum(count, candidates)
    rows = math.prod(leading), count
    if provably(count == 0):
        return Ranking(*(b.full((*leading, 0), 0, dtype) for dtype in (np.int64, np.bool_)))
    order = b.emit(ops.TopK(scores, axis, count))
    if eligible is None:
        eligible = b.full(rows, True, np.bool_)
    else:
        eligible = b.reshape(gather_batched(b, eligible, order, axis), rows)
    kept = ops.NonMaxSuppression(
        b.reshape(gather_batched(b, boxes, order, boxes.rank - 2), (*rows, 4)),
        eligible,
        threshold if isinstance(threshold, Value) else b.constant(threshold, boxes.dtype),
        limit
        if isinstance(limit, Value)
        else b.constant(count if limit is None else limit, np.int64),
        plus_one,
        nan_overlaps,
    )
    return Ranking(order, b.reshape(b.emit(kept), order.shape))


class Regions(NamedTuple):
    images: Value  # int32
    near: Value  # rows of (x, y)
    far: Value


def regions_in(b: Builder, images: Value, boxes: Value, batch: int) -> Regions:
    """From the number of each region's image, and rows of (x1, y1, x2, y2)."""
    common_shape(boxes.shape, (images.size, 4), f"expected a box for each of {images}, not {boxes}")
    inside = (images >= 0) & (images < b.constant(batch, images.dtype))
    images = b.check(images, inside, f"a region's image is out of range for a batch of {batch}")
    return Regions(b.cast(images, np.int32), b.slice(boxes, 1, 0, 2), b.slice(boxes, 1, 2, 4))


def numbered_regions(b: Builder, rows: Value, batch: int) -> Regions:
    """From rows of (image, x1, y1, x2, y2)."""
    common_shape(rows.shape[1:], [5], f"expected regions of 5 numbers, not {rows}")
    return regions_in(b, b.cast(pick(b, rows, 1, 0), np.int32), b.slice(rows, 1, 1, 5), batch)


def sample_regions(
    b: Builder,
    x: Value,
    regions: Regions,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    kind: Literal["sum", "max"] = "sum",
) -> tuple[Value, Value]:
    """`kiln.roi_align` of NHWC images, and the float32 number of samples behind each result.

    A bin has `ratio` samples along each axis, or else about one for each pixel. Regions that are
    `aligned` have the pixels' centres at halves. The others are at least one pixel large.
    """
    require(min(size) > 0, f"a region cannot have {size} bins")
    corners, ends = (
        b.gather(point, np.array([1, 0]), 1) * scale - aligned / 2
        for point in (regions.near, regions.far)
    )
    bins = (ends - corners if aligned else b.maximum(ends - corners, 1)) / np.array(size)
    if ratio > 0:
        most, samples = ratio, b.full(bins.shape, ratio, np.float32)
        counts = b.constant(ratio * ratio, np.float32)
    else:  # a wild box would take forever
        most = maximum(_SAMPLES_ALWAYS_TAKEN, 4 * maximum(*x.shape[1:3]) // min(size))
        bins = b.check(bins, bins <= most, "a region is many times larger than the image")
        samples = b.clamp(b.minimum(b.ceil(bins), most), 0)
        counts = b.along(b.maximum(b.reduce("product", samples, [1]), 1), 0, 4)
    op = ops.RoiAlign(x, regions.images, corners, bins, b.cast(samples, np.int32), size, most, kind)
    return b.emit(op), counts


def pool_numbered_regions(
    b: Builder, x: Value, rows: Value, size: tuple[int, int], scale: float
) -> Value:
    """As `pool_regions`, of NCHW images and the rows that `numbered_regions` takes."""
    x = b.layout_transform(x, "NCHW", "NHWC")
    pooled = pool_regions(b, x, numbered_regions(b, rows, x.shape[0]), size, scale)
    return b.layout_transform(pooled, "NHWC", "NCHW")


def pool_regions(
    b: Builder, x: Value, regions: Regions, size: tuple[int, int], scale: float
) -> Value:
    """RoIPool of NHWC images: the maximum over each bin's rows, and then over its columns."""
    (batch, height, width, channels), (rows, columns) = x.shape, size
    near, far = (round_half_away(b, point * scale) for point in (regions.near, regions.far))

    def edges(axis: int, bins: int, extent: int) -> list[Value]:
        start, end = (b.slice(point, 1, axis, axis + 1) for point in (near, far))
        step = b.maximum(end - start + 1, 1) / bins
        bounds = b.floor(step * counting(bins)), b.ceil(step * (counting(bins) + 1))
        return [b.cast(b.clamp(b.minimum(start + bound, extent), 0), np.int32) for bound in bounds]

    def largest(lines: Value, base: Value, starts: Value, stops: Value) -> Value:
        flat = (b.reshape(base + edge, [starts.size]) for edge in (starts, stops))
        return b.segment_reduce(lines, next(flat), next(flat), "max")

    top, bottom = edges(1, rows, height)
    shape = *top.shape, columns
    left, right = (b.broadcast(b.unsqueeze(edge, 1), shape) for edge in edges(0, columns, width))
    lines = b.reshape(x, (batch * height, width, channels))
    bands = largest(lines, b.unsqueeze(regions.images, 1) * height, top, bottom)
    band_starts = b.cast(b.reshape(b.iota(top.size), (*top.shape, 1)) * width, np.int32)
    pooled = largest(b.reshape(bands, (top.size * width, channels)), band_starts, left, right)
    occupied = b.unsqueeze(b.unsqueeze(top < bottom, 2) & (left < right), 3)
    return b.select(occupied, b.reshape(pooled, (*shape, channels)), 0)
