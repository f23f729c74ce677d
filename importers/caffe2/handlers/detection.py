"""Regions of interest and boxes."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.compositions import boxes
from netkiln.support import require

_MOST_LOG_GROWTH = math.log(1000 / 16)


def read_boxes(b: Builder, node: Node, position: int) -> Value:
    """Rows of (image, x1, y1, x2, y2), from an input that may leave the image out."""
    rois = node.input(position, rank=2)
    require(rois.shape[1] in (4, 5), f"expected regions of 4 or 5 numbers, not {rois}")
    return b.pad_axis(rois, 1, 5 - rois.shape[1], 0)


def read_regions(b: Builder, node: Node, position: int, batch: int) -> boxes.Regions:
    return boxes.numbered_regions(b, read_boxes(b, node, position), batch)


def counts_both_ends(node: Node) -> bool:
    """Whether a box's far corner is its last pixel, so that its size is one more."""
    return node.flag("legacy_plus_one", default=True)


def moved(
    b: Builder, near: Value, far: Value, moves: Value, extent: Value, plus_one: bool
) -> list[Value]:
    """The corners of boxes that are shifted and stretched, and then clipped to their image."""
    size, (shift, growth) = far - near + plus_one, c.split_evenly(b, moves, moves.rank - 1, 2)
    center = shift * size + (near + 0.5 * size)
    half = 0.5 * b.exp(b.minimum(growth, _MOST_LOG_GROWTH)) * size
    corners = center - half, center + half - plus_one
    return [b.maximum(b.minimum(corner, extent - plus_one), 0) for corner in corners]


def _pooled_size(node: Node) -> tuple[int, int]:
    return node.count("pooled_h", 1), node.count("pooled_w", 1)


def sample_regions(b: Builder, node: Node, x: Value, order: str) -> tuple[Value, Value]:
    """RoIAlign's sums, and the float32 number of samples behind each."""
    x = b.layout_transform(x, order, "NHWC")
    regions, aligned = read_regions(b, node, 1, x.shape[0]), node.flag("aligned")
    if aligned:
        far = b.check(regions.far, regions.far >= regions.near, "a region has a negative size")
        regions = regions._replace(far=far)
    scale, ratio = node.float("spatial_scale", 1), node.int("sampling_ratio", -1)
    sums, counts = boxes.sample_regions(b, x, regions, _pooled_size(node), scale, ratio, aligned)
    return b.layout_transform(sums, "NHWC", order), counts


@handles("RoIAlign")
def roi_align(b: Builder, node: Node) -> Value:
    sums, counts = sample_regions(b, node, node.input(0, rank=4), node.order)
    return sums / counts


@handles("RoIPool", side_outputs=True)
def roi_pool(b: Builder, node: Node) -> Value:
    require(node.order == "NCHW", "the order must be NCHW")
    x = b.layout_transform(node.input(0, rank=4), "NCHW", "NHWC")
    regions, scale = read_regions(b, node, 1, x.shape[0]), node.float("spatial_scale", 1)
    pooled = boxes.pool_regions(b, x, regions, _pooled_size(node), scale)
    return b.layout_transform(pooled, "NHWC", "NCHW")


@handles("BBoxTransform", side_outputs=True)
def bbox_transform(b: Builder, node: Node) -> list[Value]:
    """Moves and stretches each region once per class, and clips it to its image."""
    require(not node.flag("rotated"), "rotated boxes are not supported")
    deltas, info = node.input(1, rank=2), node.input(2, rank=2)
    weights = node.floats("weights", [1, 1, 1, 1])
    require(info.shape[1] == 3 and weights.size == 4, "expected 3 values per image and 4 weights")
    images, near, far = read_regions(b, node, 0, info.shape[0])

    # From here on, tensors are [region, class, (x, y)].
    image = b.unsqueeze(b.gather(info, images), 1)
    scale = b.slice(image, 2, 2, 3)
    extent = b.floor(b.gather(image, np.array([1, 0]), 2) / scale + 0.5)
    near, far = (b.unsqueeze(point, 1) / scale for point in (near, far))
    moves = b.reshape(deltas, (images.size, deltas.shape[1] // 4, 4)) / weights
    result = b.concat(moved(b, near, far, moves, extent, counts_both_ends(node)), 2)
    result = result * scale if node.flag("apply_scale", True) else result

    membership = b.cast(
        b.equal(b.unsqueeze(b.cast(images, np.int64), 1), b.iota(info.shape[0])), np.float32
    )
    return [b.reshape(result, deltas.shape), b.reduce("sum", membership, [0], keep=False)]
