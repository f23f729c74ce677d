"""Finds the tiles that Winograd's transforms would spoil.

The transforms mix a whole patch, so every output of a tile is rounded like its largest input, and
takes on any NaN or infinity. That is harmless only if every output's own window holds an input of
about that size.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from netkiln.pipelines.kernels.cook_toom import Transform
from netkiln.pipelines.kernels.functions import across
from netkiln.pipelines.kernels.memory import Buffer, Lanes
from netkiln.pipelines.scalar import I32, Index, Scalar, index

_MOST_DOUBLINGS = 4  # from the largest input of any window to that of the patch
_HUGE = int(np.float32(2**64).view(I32))  # beyond it, the transformed products might overflow
LARGEST_WEIGHT = 2**32


class PatchPeaks:
    """The largest magnitudes in one patch, lane by lane. As integers, NaN is the largest."""

    def __init__(self, down: Transform, across: Transform, width: int) -> None:
        self._down, self._across, self._lanes = down, across, Lanes.full(width)
        self._zeros = Scalar.constant(0, I32).splat(width)
        self._of_windows = Buffer.scratch((down.tile, across.patch, width), I32)

    def empty_column(self) -> list[Scalar]:
        return [self._zeros] * self._down.patch

    @staticmethod
    def including(column: Sequence[Scalar], inputs: Sequence[Scalar]) -> list[Scalar]:
        magnitudes = (x.bitcast(I32) & np.iinfo(I32).max for x in inputs)
        return list(map(Scalar.maximum, column, magnitudes))

    def keep_column(self, x: Index, column: Sequence[Scalar]) -> None:
        for y in range(self._down.tile):
            self._of_windows[y, x].store(self._lanes, _largest(column[self._down.window(y)]))

    def is_uneven(self, rows: Index, columns: Index) -> Scalar:
        """Only so many of the tile's rows and columns lie within the image."""
        lines = [
            [self._of_windows[y, x].load(self._lanes) for x in range(self._across.patch)]
            for y in range(self._down.tile)
        ]
        peak = across("maxsi", _largest(map(_largest, lines)))
        least = (peak - (_MOST_DOUBLINGS << np.finfo(np.float32).nmant)).splat(self._lanes.width)
        is_even = peak < _HUGE
        for y, line in enumerate(lines):
            for x in range(self._across.tile):
                is_outside = (index(rows) <= y) | (index(columns) <= x)
                is_even &= (
                    across("or", _largest(line[self._across.window(x)]) >= least) | is_outside
                )
        return ~is_even


def _largest(vectors: Iterable[Scalar]) -> Scalar:
    return functools.reduce(Scalar.maximum, vectors)
