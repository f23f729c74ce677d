"""Ops on boxes and regions of interest."""

import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import common_dtype, common_shape
from netkiln.dialect.value import Value
from netkiln.support import Array, Kind, TensorSpec, require
from netkiln.support.sizes import Size

CODE_WEIGHT_UNIT = 255


class NonMaxSuppression(Op):
    """For each row of `boxes`, which come best first: a mask of those that a greedy search keeps.

    A box is kept if it is eligible, if fewer than `limit` are kept before it, and if none of those
    overlaps it. Two boxes overlap if `intersection / (area + area - intersection) > threshold`,
    with each step rounded, or if that quotient is NaN and `nan_overlaps` is set. A box is its near
    corner and its far one. With `plus_one`, every length counts one pixel more. The masks are
    booleans, or integers of which 0 is false.
    """

    boxes: Value
    eligible: Value
    threshold: Value
    limit: Value
    plus_one: bool = False
    nan_overlaps: bool = False

    def infer(self) -> TensorSpec:
        boxes, eligible = self.boxes, self.eligible
        dtype = common_dtype(boxes, self.threshold)
        require(dtype in (np.float32, np.float64), f"expected float32 or float64, not {boxes}")
        require(eligible.rank == 2, f"expected a mask for each row, not {eligible}")
        shape = common_shape(boxes.shape, (*eligible.shape, 4), f"{boxes} do not fit {eligible}")
        require(not self.threshold.rank, f"the threshold must be one number, not {self.threshold}")
        is_count = self.limit.spec == TensorSpec((), np.int64)
        require(is_count, f"the limit must be one int64, not {self.limit}")
        return TensorSpec(shape[:2], common_dtype(eligible, kinds=Kind.BITS))

    def evaluate(self, boxes: Array, eligible: Array, threshold: Array, limit: Array) -> Array:
        kept = eligible.astype(bool)
        for row, alive in zip(boxes, kept, strict=True):
            near, far, count = row[:, :2], row[:, 2:], 0
            areas = (far - near + self.plus_one).prod(1)
            for at in filter(alive.__getitem__, range(alive.size)):
                if count >= limit:
                    alive[at:] = False
                    break
                rest, count = slice(at + 1, None), count + 1
                sides = np.minimum(far[at], far[rest]) - np.maximum(near[at], near[rest])
                shared = np.maximum(sides + self.plus_one, 0).prod(1)
                iou = shared / (areas[at] + areas[rest] - shared)
                alive[rest] &= iou <= threshold if self.nan_overlaps else ~(iou > threshold)
        return kept.astype(eligible.dtype)


class RoiAlign(Op):
    """Cuts regions of NHWC images into `size` bins, and sums a grid of bilinear samples per bin.

    Region i lies in image `images[i]`. Its corner, the size of a bin and the number of samples are
    rows of (y, x), and that number is cut to `most_samples`. A sample more than a pixel outside the
    image counts as 0. For uint8 codes, each of a sample's four weights is rounded to a whole number
    of 255ths, and the sums are int32. The kind "max" gives the largest of the weighted pixels in
    place of their sum, or 0 if there are none.
    """

    input: Value
    images: Value
    corners: Value
    bins: Value
    samples: Value
    size: Ints
    most_samples: Size
    kind: Literal["sum", "max"] = "sum"

    def infer(self) -> TensorSpec:
        x, regions = self.input, self.images.size
        usable = x.rank == 4 and x.dtype in (np.float32, np.uint8)
        require(usable, f"expected images of float32 or uint8, not {x}")
        for extent in x.shape:
            require(extent > 0, f"the images {x} are empty")
        pairs, counts = TensorSpec((regions, 2)), TensorSpec((regions, 2), np.int32)
        given = self.images, self.corners, self.bins, self.samples
        expected = TensorSpec([regions], np.int32), pairs, pairs, counts
        problem = f"the regions must be {', '.join(map(str, expected))}"
        for value, spec in zip(given, expected, strict=True):
            require(value.dtype == spec.dtype, problem)
            common_shape(value.shape, spec.shape, problem)
        require(len(self.size) == 2, "the size must be a height and a width")
        dtype = np.int32 if x.dtype == np.uint8 else x.dtype
        return TensorSpec((regions, *self.size, x.shape[-1]), dtype)

    def evaluate(self, input: Array, images: Array, **geometry: Array) -> Array:
        spec = self.infer()
        result = np.zeros(spec.shape, spec.dtype)
        geometry["samples"] = np.minimum(geometry["samples"], self.most_samples)
        combine = np.add if self.kind == "sum" else np.maximum
        for region, image in enumerate(input[at] for at in images.clip(0, len(input) - 1)):
            rows, columns = (
                _neighbours(
                    self.size[a], image.shape[a], **{k: v[region, a] for k, v in geometry.items()}
                )
                for a in (0, 1)
            )
            for at, ((y, y_weight), (x, x_weight)) in enumerate(itertools.product(rows, columns)):
                weight = np.outer(y_weight, x_weight)[..., None]
                if input.dtype == np.uint8:
                    weight = np.rint(weight * CODE_WEIGHT_UNIT).astype(np.int32)
                term = weight * image[np.ix_(y, x)]
                result[region] = combine(result[region], term) if at else term
        return result


def _neighbours(
    size: int, extent: int, corners: Array, bins: Array, samples: Array
) -> Iterator[tuple[Array, Array]]:
    """Along one axis of one region: for each bin, a pixel and its weight."""
    starts = corners + np.arange(size, dtype=np.float32) * bins
    for sample in range(samples):
        position = starts + np.float32(sample + 0.5) * bins / np.float32(samples)
        inside = (position >= -1) & (position <= extent)
        position = np.where(inside, np.clip(position, 0, extent - 1), 0)
        low = np.floor(position)
        yield low.astype(int), (1 - (position - low)) * inside
        yield np.minimum(low.astype(int) + 1, extent - 1), (position - low) * inside
