"""The arithmetic on boxes and regions that their kernels and their lowerings share.

Each step is the source runtimes' own, so that a borderline case falls on the same side.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netkiln.dialect.bindings import math
from netkiln.dialect.ops.detection import CODE_WEIGHT_UNIT
from netkiln.pipelines.emit.register import F32, I32, Index, Register, index, where
from netkiln.support import DType


class Overlap(NamedTuple):
    """The attributes of `kiln.non_max_suppression`. A box is its four numbers, and its area."""

    plus_one: bool
    nan_overlaps: bool

    def with_area(self, box: Sequence[Register]) -> list[Register]:
        return [*box, self._length(box[0], box[2]) * self._length(box[1], box[3])]

    def holds(
        self, lhs: Sequence[Register], rhs: Sequence[Register], threshold: Register
    ) -> Register:
        """Any NaN reaches the quotient through an area, so the other steps may drop it."""
        near = (where(lhs[at] > rhs[at], lhs[at], rhs[at]) for at in (0, 1))
        far = (where(lhs[at] < rhs[at], lhs[at], rhs[at]) for at in (2, 3))
        width, height = map(self._length, near, far)
        # The choice comes after the product, so that no GPU fuses that with the difference.
        shared = where((width > 0) & (height > 0), width * height, 0)
        iou = shared / (lhs[4] + rhs[4] - shared)
        return ~(iou <= threshold) if self.nan_overlaps else iou > threshold

    def _length(self, near: Register, far: Register) -> Register:
        return far - near + 1 if self.plus_one else far - near


class Neighbour(NamedTuple):
    position: Register
    weight: Register


class Sampling(NamedTuple):
    """One axis of one region of `kiln.roi_align`."""

    extent: int
    most_samples: int
    corner: Register
    bin_size: Register
    samples: Register

    @property
    def taken(self) -> Register:
        return self.samples.convert(None).maximum(0).minimum(self.most_samples)

    def neighbours(self, bin: Index, sample: Index) -> list[Neighbour]:
        """The two pixels around a sample of a bin."""
        start = self.corner + _as_float(bin) * self.bin_size
        position = start + (_as_float(sample) + 0.5) * self.bin_size / _as_float(self.taken)
        inside = (position >= -1) & (position <= self.extent)
        last = position.like(self.extent - 1)
        position = where(inside & (position > 0), where(position < last, position, last), 0)
        low = position.convert(I32)
        beyond = position - low.convert(F32)
        return [
            Neighbour(low.convert(None), where(inside, 1 - beyond, 0)),
            Neighbour((low + 1).minimum(self.extent - 1).convert(None), beyond),
        ]


def taps(
    rows: list[Neighbour], columns: list[Neighbour], dtype: DType
) -> Iterator[tuple[Register, Register, Register]]:
    """The row, the column and the weight of each pixel around a sample in an image of `dtype`."""
    for row, column in itertools.product(rows, columns):
        weight = row.weight * column.weight
        if dtype == np.uint8:
            weight = (weight * CODE_WEIGHT_UNIT).apply(math.roundeven).convert(I32)
        yield row.position, column.position, weight


def _as_float(position: Index) -> Register:
    return index(position).convert(I32).convert(F32)
