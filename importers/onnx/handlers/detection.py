"""Boxes and regions of interest."""

import math
from typing import Literal

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions import boxes
from netkiln.importers.compositions.selection import measured, true_positions
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import maximum, require

_KINDS: dict[str, Literal["sum", "max"]] = {"avg": "sum", "max": "max"}


def _number(b: Builder, x: Value) -> Value:
    require(x.size == 1, f"expected one number, not {x}")
    return b.reshape(x, ())


def _corners(b: Builder, given: Value, *, from_centres: bool) -> Value:
    """The near ones come first."""
    first, second = b.slice(given, 2, 0, 2), b.slice(given, 2, 2, 4)
    if from_centres:
        return b.concat([first - second * 0.5, first + second * 0.5], 2)
    return b.concat([b.minimum(first, second), b.maximum(first, second)], 2)


@handles("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    given: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    """Rows of (batch, class, box)."""
    problem = f"expected batches of boxes and of their scores by class, not {given} and {scores}"
    require(given.rank == scores.rank == 3, problem)
    require(given.shape[2] == 4, problem)
    require(center_point_box in (0, 1), "center_point_box must be 0 or 1")
    if limit is None:
        return b.full((0, 3), 0, np.int64)
    threshold = b.constant(0, given.dtype) if iou_threshold is None else _number(b, iou_threshold)
    is_share = (threshold >= 0) & (threshold <= 1)
    threshold = b.check(threshold, is_share, "iou_threshold must lie between 0 and 1")
    eligible, candidates = None, None
    if score_threshold is not None:  # it usually leaves few, and only those need sorting
        eligible = scores > _number(b, score_threshold)
        scores = b.select(eligible, scores, -math.inf)
        passing = b.reduce("sum", b.cast(eligible, np.int32), [2])
        candidates = measured(b, b.reduce("max", passing, [0, 1]), scores.shape[2])
    corners = _corners(b, given, from_centres=bool(center_point_box))
    order, kept = boxes.suppress(
        b, corners, scores, eligible, threshold, _number(b, limit), candidates=candidates
    )
    chosen, (_, classes, length) = true_positions(b, kept), (maximum(n, 1) for n in kept.shape)
    rows, flat = chosen / length, b.reshape(order, [order.size])
    return b.stack([rows / classes, b.rem(rows, classes), b.gather(flat, chosen)], 1)


@handles("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    """As in ONNX Runtime, the mode "max" compares weighted pixels and not their interpolation."""
    shift = coordinate_transformation_mode
    require(
        shift in ("half_pixel", "output_half_pixel"), f"the transformation {shift!r} is unknown"
    )
    require(mode in _KINDS, f"the mode {mode!r} is unknown")
    require(images.rank == 1, f"expected a vector of batch indices, not {images}")
    x, size = b.layout_transform(x, "NCHW", "NHWC"), (output_height, output_width)
    regions, aligned = boxes.regions_in(b, images, rois, x.shape[0]), shift == "half_pixel"
    pooled, counts = boxes.sample_regions(
        b, x, regions, size, spatial_scale, sampling_ratio, aligned, _KINDS[mode]
    )
    return b.layout_transform(pooled / counts if mode == "avg" else pooled, "NHWC", "NCHW")


@handles("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float
) -> Value:
    require(len(pooled_shape) == 2, f"expected a height and a width, not {pooled_shape}")
    rows, columns = pooled_shape
    return boxes.pool_numbered_regions(b, x, rois, (rows, columns), spatial_scale)
