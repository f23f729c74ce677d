"""torchvision's boxes and regions of interest."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.aten.arguments import Known, Scalar
from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions import boxes
from netkiln.importers.compositions.selection import compress
from netkiln.importers.unavailable import Unavailable
from netkiln.support import DType, require


def _rounded_down(b: Builder, number: Scalar, dtype: DType) -> Value:
    """A float32 exceeds a double just if it exceeds this."""
    exact = number.value if isinstance(number, Number) else b.constant(number, np.float64)
    nearest = b.cast(exact, dtype)
    if exact.dtype != np.float64 or dtype != np.float32:
        return nearest
    bits = b.bitcast(nearest, np.int32)
    below = b.bitcast(b.select(bits < 0, bits + 1, bits - 1), dtype)
    return b.select(b.cast(nearest, np.float64) > exact, below, nearest)


@handles("torchvision::nms")
def nms(b: Builder, corners: Value, scores: Value, threshold: Scalar) -> Value:
    require(scores.rank == 1, f"expected a vector of scores, not {scores}")
    threshold_value = _rounded_down(b, threshold, corners.dtype)
    return compress(b, *boxes.suppress(b, corners, scores, None, threshold_value), axis=0)


@handles("torchvision::roi_align")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    scale: Known,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
) -> Value:
    x = b.layout_transform(x, "NCHW", "NHWC")
    regions = boxes.numbered_regions(b, rois, x.shape[0])
    sums, counts = boxes.sample_regions(b, x, regions, (rows, columns), scale, ratio, aligned)
    return b.layout_transform(sums / counts, "NHWC", "NCHW")


@handles("torchvision::roi_pool")
def roi_pool(
    b: Builder, x: Value, rois: Value, scale: Known, rows: int, columns: int
) -> tuple[Value, Unavailable]:
    pooled = boxes.pool_numbered_regions(b, x, rois, (rows, columns), scale)
    return pooled, Unavailable("the indices of roi_pool are not supported")
