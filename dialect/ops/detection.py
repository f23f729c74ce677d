"""Ops on regions of interest."""

import itertools
from collections.abc import Iterator

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.op import Op
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, require

CODE_WEIGHT_UNIT = 255


class RoiAlign(Op):
    """Cuts regions of NHWC images into `size` bins, and sums a grid of bilinear samples per bin.

    Region i lies in image `images[i]`. Its corner, the size of a bin and the number of samples are
    rows of (y, x). A sample more than a pixel outside the image counts as 0. For uint8 codes, each
    of a sample's four weights is rounded to a whole number of 255ths, and the sums are int32.
    """

    input: Value
    images: Value
    corners: Value
    bins: Value
    samples: Value
    size: Ints

    def infer(self) -> TensorSpec:
        x, regions = self.input, self.images.size
        usable = x.rank == 4 and x.size and x.dtype in (np.float32, np.uint8)
        require(usable, f"expected images of float32 or uint8, not {x}")
        pairs, counts = TensorSpec((regions, 2)), TensorSpec((regions, 2), np.int32)
        given = [value.spec for value in (self.images, self.corners, self.bins, self.samples)]
        expected = [TensorSpec([regions], np.int32), pairs, pairs, counts]
        require(given == expected, f"the regions must be {', '.join(map(str, expected))}")
        require(len(self.size) == 2, "the size must be a height and a width")
        dtype = np.int32 if x.dtype == np.uint8 else x.dtype
        return TensorSpec((regions, *self.size, x.shape[-1]), dtype)

    def evaluate(self, input: Array, images: Array, **geometry: Array) -> Array:
        spec = self.infer()
        sums = np.zeros(spec.shape, spec.dtype)
        for region, image in enumerate(np.take(input, images, 0, mode="clip")):
            rows, columns = (
                _neighbours(
                    self.size[a], image.shape[a], **{k: v[region, a] for k, v in geometry.items()}
                )
                for a in (0, 1)
            )
            for (y, y_weight), (x, x_weight) in itertools.product(rows, columns):
                weight = np.outer(y_weight, x_weight)[..., None]
                if input.dtype == np.uint8:
                    weight = np.rint(weight * CODE_WEIGHT_UNIT).astype(np.int32)
                sums[region] += weight * image[np.ix_(y, x)]
        return sums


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
