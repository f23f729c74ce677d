"""Regions of interest and boxes."""

import math
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.support import require

_MOST_LOG_GROWTH = math.log(1000 / 16)


class Regions(NamedTuple):
    images: Value  # int32
    near: Value  # rows of (x, y)
    far: Value


def read_regions(b: Builder, node: Node, position: int, batch: int) -> Regions:
    """Rows of (image, x1, y1, x2, y2), where the image may be left out."""
    rois = node.input(position, rank=2)
    require(rois.shape[1] in (4, 5), f"expected regions of 4 or 5 numbers, not {rois}")
    rois = b.pad_axis(rois, 1, 5 - rois.shape[1], 0)
    images = b.cast(c.pick(b, rois, 1, 0), np.int32)
    inside = (images >= 0) & (images < batch)
    images = b.check(images, inside, f"a region's image is out of range for a batch of {batch}")
    return Regions(images, b.slice(rois, 1, 1, 3), b.slice(rois, 1, 3, 5))


def _pooled_size(node: Node) -> tuple[int, int]:
    return node.count("pooled_h", 1), node.count("pooled_w", 1)


def sample_regions(b: Builder, node: Node, x: Value, order: str) -> tuple[Value, Value]:
    """RoIAlign's sums, and the float32 number of samples behind each."""
    x, size = b.layout_transform(x, order, "NHWC"), _pooled_size(node)
    images, near, far = read_regions(b, node, 1, x.shape[0])
    aligned, scale = node.flag("aligned"), node.float("spatial_scale", 1)
    corners, ends = (b.gather(p, np.array([1, 0]), 1) * scale - aligned / 2 for p in (near, far))
    if aligned:
        extents = b.check(ends - corners, ends >= corners, "a region has a negative size")
    else:
        extents = b.maximum(ends - corners, 1)
    bins = extents / np.array(size)
    if (ratio := node.int("sampling_ratio", -1)) > 0:
        samples = b.full(bins.shape, ratio, np.float32)
    else:  # one per pixel, so that a wild box would take forever
        most = max(64, 4 * max(x.shape[1:3]))
        bins = b.check(bins, bins <= most, "a region is many times larger than the image")
        samples = b.clamp(b.ceil(bins), 0, most)
    sums = b.emit(ops.RoiAlign(x, images, corners, bins, b.cast(samples, np.int32), size))
    counts = b.maximum(b.reduce("product", samples, [1]), 1)
    return b.layout_transform(sums, "NHWC", order), b.along(counts, 0, 4)


@handles("RoIAlign")
def roi_align(b: Builder, node: Node) -> Value:
    sums, counts = sample_regions(b, node, node.input(0, rank=4), node.order)
    return sums / counts


@handles("RoIPool", side_outputs=True)
def roi_pool(b: Builder, node: Node) -> Value:
    """The maximum over each bin's rows, and then over its columns."""
    require(node.order == "NCHW", "the order must be NCHW")
    x = b.layout_transform(node.input(0, rank=4), "NCHW", "NHWC")
    (batch, height, width, channels), (rows, columns) = x.shape, _pooled_size(node)
    images, *points = read_regions(b, node, 1, batch)
    near, far = (c.round_half_away(b, point * node.float("spatial_scale", 1)) for point in points)

    def edges(axis: int, bins: int, extent: int) -> list[Value]:
        start, end = (b.slice(point, 1, axis, axis + 1) for point in (near, far))
        step = b.maximum(end - start + 1, 1) / bins
        bounds = b.floor(step * c.counting(bins)), b.ceil(step * (c.counting(bins) + 1))
        return [b.cast(b.clamp(start + bound, 0, extent), np.int32) for bound in bounds]

    def largest(lines: Value, base: Value, starts: Value, stops: Value) -> Value:
        flat = (b.reshape(base + edge, [-1]) for edge in (starts, stops))
        return b.segment_reduce(lines, next(flat), next(flat), "max")

    top, bottom = edges(1, rows, height)
    left, right = (b.unsqueeze(edge, 1) for edge in edges(0, columns, width))
    bands = largest(
        b.reshape(x, (-1, width, channels)), b.unsqueeze(images, 1) * height, top, bottom
    )
    band_starts = b.constant(c.counting(top.size).reshape(*top.shape, 1) * width, np.int32)
    pooled = largest(b.reshape(bands, (-1, channels)), band_starts, left, right)
    occupied = b.unsqueeze(b.unsqueeze(top < bottom, 2) & (left < right), 3)
    pooled = b.select(occupied, b.reshape(pooled, (images.size, rows, columns, channels)), 0)
    return b.layout_transform(pooled, "NHWC", "NCHW")


@handles("BBoxTransform", side_outputs=True)
def bbox_transform(b: Builder, node: Node) -> list[Value]:
    """Moves and stretches each region once per class, and clips it to its image."""
    require(not node.flag("rotated"), "rotated boxes are not supported")
    deltas, info = node.input(1, rank=2), node.input(2, rank=2)
    weights = node.floats("weights", [1, 1, 1, 1])
    require(info.shape[1] == 3 and weights.size == 4, "expected 3 values per image and 4 weights")
    images, near, far = read_regions(b, node, 0, info.shape[0])
    plus_one = node.flag("legacy_plus_one", default=True)

    # From here on, tensors are [region, class, (x, y)].
    image = b.unsqueeze(b.gather(info, images), 1)
    scale = b.slice(image, 2, 2, 3)
    limit = b.floor(b.gather(image, np.array([1, 0]), 2) / scale + 0.5) - plus_one
    near, far = (b.unsqueeze(point, 1) / scale for point in (near, far))
    size = far - near + plus_one
    moves = b.reshape(deltas, (images.size, deltas.shape[1] // 4, 4)) / weights
    center = b.slice(moves, 2, 0, 2) * size + (near + 0.5 * size)
    half = 0.5 * b.exp(b.minimum(b.slice(moves, 2, 2, 4), _MOST_LOG_GROWTH)) * size
    corners = [b.maximum(b.minimum(p, limit), 0) for p in (center - half, center + half - plus_one)]
    boxes = b.concat(corners, 2) * scale if node.flag("apply_scale", True) else b.concat(corners, 2)

    membership = b.cast(b.equal(b.unsqueeze(images, 1), c.counting(info.shape[0])), np.float32)
    return [b.reshape(boxes, deltas.shape), b.reduce("sum", membership, [0], keep=False)]
