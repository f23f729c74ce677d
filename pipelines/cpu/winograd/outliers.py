"""Finds the tiles that Winograd's transforms would spoil.

The transforms mix a whole patch, so every output of a tile is rounded like its largest input, and
takes on any NaN or infinity. That is harmless only if every output's own window holds an input of
about that size, and the largest has company.

Neighbouring outputs share a core: cells that lie in both their windows. A patch of 6x6 cells has
four cores of 2x2, and is even enough if the largest input of each comes near the patch's.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from netkiln.pipelines.cpu.functions import combine_lanes
from netkiln.pipelines.cpu.winograd.cook_toom import Transform
from netkiln.pipelines.emit.register import I32, Index, Register, index

_MOST_DOUBLINGS = 4  # from the largest input of any core to that of the patch
_HUGE = int(np.float32(2**64).view(I32))  # beyond it, the transformed products might overflow
LARGEST_WEIGHT = 2**32


def _cores(axis: Transform) -> dict[int, range]:
    """By their first outputs. They do not overlap, and leave out the first cell of a wide tile."""
    sharing, cores = 2 if axis.tile > 2 else 1, {}
    start = int(axis.tile > 1)
    for first in range(0, axis.tile, sharing):
        last = min(first + sharing, axis.tile) - 1
        start, stop = max(start, last * axis.stride), first * axis.stride + axis.taps
        if last + 1 < axis.tile:  # cells that the next core could have too are split between them
            following = min(last + sharing, axis.tile - 1) * axis.stride
            stop = min(stop, max((following + stop) // 2, start + 1))
        cores[first], start = range(start, stop), stop
    return cores


class PatchPeaks:
    """The largest magnitudes in each core, and last in the other cells, lane by lane.

    They are compared as integers, among which NaN is the largest.
    """

    def __init__(self, y_axis: Transform, x_axis: Transform, width: int) -> None:
        self._cores = list(itertools.product(_cores(y_axis).items(), _cores(x_axis).items()))
        self._width = width
        self.held = [Register.constant(0, I32).splat(width)] * (len(self._cores) + 1)

    def include(self, x: int, column: Sequence[Register], *, in_windows: bool) -> None:
        """The last piece of a filter may end early, and then no window surely has its cells."""
        for y, inputs in enumerate(column):
            cores = (n for n, ((_, ys), (_, xs)) in enumerate(self._cores) if y in ys and x in xs)
            at = next(cores, -1) if in_windows else -1
            self.held[at] = self.held[at].maximum(inputs.bitcast(I32) & np.iinfo(I32).max)

    def has_outlier(self, outputs: Sequence[Index]) -> Register:
        """The result has only so many of the tile's `outputs` along each axis."""
        peak = combine_lanes("maxsi", functools.reduce(Register.maximum, self.held))
        least = (peak - (_MOST_DOUBLINGS << np.finfo(np.float32).nmant)).splat(self._width)
        *are_high, is_rest_high = (combine_lanes("or", x >= least) for x in self.held)
        rows, columns = map(index, outputs)
        are_read = [(rows > y) & (columns > x) for (y, _), (x, _) in self._cores]
        is_even = functools.reduce(
            operator.and_, (high | ~read for high, read in zip(are_high, are_read, strict=True))
        )
        # A lone peak may lie in every window, but under a small weight.
        has_company = functools.reduce(operator.or_, are_read[1:], is_rest_high)
        return ~(is_even & has_company & (peak < _HUGE))
