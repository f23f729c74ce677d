"""The matrices of Winograd's minimal filtering, along one axis.

`outputs @ ((weights @ filter) * (inputs @ patch))` correlates a filter with a patch of the image.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from netkiln.support import Array

# Beside infinity, by their number. These lose the fewest digits, and opposite ones share sums.
_POINTS = [
    (),
    (0,),
    (0, 1),
    (0, 1, -1),
    (0.625, -0.625, 1.5, -1.5),
    (0, 0.625, -0.625, 1.5, -1.5),
    (0.5, -0.5, 1, -1, 2, -2),
    (0, 0.5, -0.5, 1, -1, 2, -2),
]
INTEGER_POINTS = 3  # up to here the matrices hold whole numbers, and the weights' halves
# Errors grow along each axis. These limits keep them to about 7e-7 of a typical output.
MOST_POINTS_ON_BOTH_AXES, MOST_POINTS = 5, 7


class Matrices(NamedTuple):
    inputs: Array  # Bᵀ
    weights: Array  # G
    outputs: Array  # Aᵀ


@dataclass(frozen=True)
class Transform:
    """For `tile` outputs at once. A strided filter is a sum of dense ones, one for each phase."""

    tile: int
    taps: int
    stride: int

    @property
    def points(self) -> int:
        return 0 if self.tile == 1 else self.tile + self._phases[0] - 2

    @property
    def products(self) -> int:
        return sum(self.tile + taps - 1 for taps in self._phases)

    @property
    def patch(self) -> int:
        return (self.tile - 1) * self.stride + self.taps

    @property
    def _phases(self) -> list[int]:
        return [len(range(at, self.taps, self.stride)) for at in range(min(self.stride, self.taps))]

    @cached_property
    def matrices(self) -> Matrices:
        inputs, weights, outputs = (
            np.zeros((self.products, size)) for size in (self.patch, self.taps, self.tile)
        )
        done = 0
        for phase, taps in enumerate(self._phases):
            rows = slice(done, done := done + self.tile + taps - 1)
            cells = slice(phase, None, self.stride)
            inputs[rows, cells], weights[rows, cells], outputs[rows] = _dense(self.tile, taps)
        return Matrices(inputs, weights, outputs.T)

    @property
    def gain_bits(self) -> int:
        """By how many bits `whole_matrices` scale the result up."""
        return int(self.points == INTEGER_POINTS)

    @property
    def whole_matrices(self) -> Matrices:
        """For integers. Only those rows of G that hold halves are doubled."""
        inputs, weights, outputs = self.matrices
        gains = np.where((weights % 1).any(1), 2, 1)
        return Matrices(inputs, weights * gains[:, None], outputs * 2**self.gain_bits / gains)


def _dense(tile: int, taps: int) -> tuple[Array, Array, Array]:
    count = tile + taps - 1
    if min(tile, taps) == 1:  # nothing can be saved
        return (
            np.eye(count),
            np.eye(taps) + np.zeros((count, 1)),
            np.eye(tile) + np.zeros((count, 1)),
        )
    points = np.array(_POINTS[count - 1], np.float64)

    def powers(size: int) -> Array:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    bases = [polynomial.polyfromroots(np.delete(points, at)) for at in range(count - 1)]
    scales = [polynomial.polyval(point, basis) for point, basis in zip(points, bases, strict=True)]
    inputs = np.vstack([np.pad(bases, [(0, 0), (0, 1)]), polynomial.polyfromroots(points)])
    return inputs, powers(taps) / np.array([*scales, 1])[:, None], powers(tile)


TWO_OF_THREE = Transform(2, 3, 1)  # F(2, 3), the largest whose matrices hold only 0 and ±1
