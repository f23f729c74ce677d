"""Finds the tiles that Winograd's transforms would spoil.

The transforms mix a whole patch, so every output of a tile is rounded like its largest input, and
takes on any NaN or infinity. That is harmless only if every output's own window holds an input of
about that size, and the largest has company.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from netkiln.pipelines.cpu.cook_toom import Transform
from netkiln.pipelines.cpu.functions import combine_lanes
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import I32, Index, Register
from netkiln.support import minimum

_MOST_DOUBLINGS = 4  # from the largest input of any window to that of the patch
_HUGE = int(np.float32(2**64).view(I32))  # beyond it, the transformed products might overflow
LARGEST_WEIGHT = 2**32


class PatchPeaks:
    """The largest magnitudes in one patch, lane by lane. As integers, NaN is the largest."""

    def __init__(
        self, y_axis: Transform, x_axis: Transform, width: int, image_columns: int
    ) -> None:
        self._fewest_columns = minimum(x_axis.taps, image_columns, 2)
        self._y_axis, self._x_axis, self._lanes = y_axis, x_axis, Lanes.full(width)
        self._zeros = Register.constant(0, I32).splat(width)
        self._of_windows = Buffer.scratch((y_axis.tile, x_axis.patch, width), I32)

    def empty_column(self) -> list[Register]:
        return [self._zeros] * self._y_axis.patch

    @staticmethod
    def including(column: Sequence[Register], inputs: Sequence[Register]) -> list[Register]:
        magnitudes = (x.bitcast(I32) & np.iinfo(I32).max for x in inputs)
        return list(map(Register.maximum, column, magnitudes))

    def keep_column(self, x: Index, column: Sequence[Register]) -> None:
        for y in range(self._y_axis.tile):
            self._of_windows[y, x].store(
                self._lanes, _largest(column[y * self._y_axis.stride :][: self._y_axis.taps])
            )

    def has_outlier(self, rows: Index, columns: Index) -> Register:
        """Only so many of the tile's rows and columns lie within the image."""
        x_axis, peaks = self._x_axis, [self._zeros]
        for x in loop(x_axis.patch, carrying=peaks):
            peaks[0] = peaks[0].maximum(self._of_column(x))
        peak = combine_lanes("maxsi", peaks[0])
        least = (peak - (_MOST_DOUBLINGS << np.finfo(np.float32).nmant)).splat(self._lanes.width)

        # A lone peak may lie in every window, but under a small weight.
        high_columns = [Register.constant(0, I32)]
        for x in loop(x_axis.patch, carrying=high_columns):
            high_columns[0] += combine_lanes("or", self._of_column(x) >= least).convert(I32)
        is_even = [(peak < _HUGE) & (high_columns[0] >= self._fewest_columns)]
        for y in loop(rows, carrying=is_even):
            for x in loop(columns, carrying=is_even):
                cells = (self._of_windows[y, x * x_axis.stride + n] for n in range(x_axis.taps))
                is_even[0] &= combine_lanes(
                    "or", _largest(c.load(self._lanes) for c in cells) >= least
                )
        return ~is_even[0]

    def _of_column(self, x: Index) -> Register:
        return _largest(self._of_windows[y, x].load(self._lanes) for y in range(self._y_axis.tile))


def _largest(vectors: Iterable[Register]) -> Register:
    return functools.reduce(Register.maximum, vectors)
