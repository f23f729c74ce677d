"""How far each channel's values reach, and where they are best clipped."""

import math
from functools import cached_property

import numpy as np

from netkiln.support import Array

LARGEST_CODE, LARGEST_WEIGHT = 255, 127

_BINS = 2048
_KEPT_SHARES = np.geomspace(1, 1 / 8, 49)  # of a range, where it is clipped
_TAIL_LENGTHS = 2  # beyond the samples' peak, of an exponential tail


class Moments:
    """By channel. A range always includes 0, which padding needs a code for."""

    def __init__(self, count: int, samples: int) -> None:
        self._lows, self._highs, self._sums, self._squares, self._rows = np.zeros((5, count))
        # The highest few of the samples' peaks, in rising order.
        self._peaks = np.zeros((1 + math.isqrt(samples - 1), count))

    def observe(self, channels: Array, tensor: Array) -> None:
        rows = tensor.reshape(-1, len(channels))
        lows, highs = rows.min(0), rows.max(0)
        self._lows[channels] = np.minimum(self._lows[channels], lows)
        self._highs[channels] = np.maximum(self._highs[channels], highs)
        peaks = np.vstack([self._peaks[:, channels], np.maximum(highs, -lows)])
        self._peaks[:, channels] = np.sort(peaks, 0)[1:]
        self._sums[channels] += rows.sum(0)
        self._squares[channels] += np.einsum("ij,ij->j", rows, rows)
        self._rows[channels] += len(rows)

    @cached_property
    def _tails(self) -> Array:
        """The length of an exponential tail that thins out as the samples' peaks do."""
        return np.asarray((self._peaks - self._peaks[0]).sum(0) / max(len(self._peaks) - 1, 1))

    @cached_property
    def stretches(self) -> Array:
        """How much further than the samples other inputs will reach."""
        return np.asarray(1 + _TAIL_LENGTHS * np.nan_to_num(self._tails / self._peaks[-1]))

    def clipping(self, limits: Array) -> Array:
        """The mean squared error of clipping other inputs at limits beyond the samples' peaks."""
        beyond = np.exp(-np.maximum(limits - self._peaks[-1], 0) / self._tails)
        return np.asarray(np.nan_to_num(2 * self._tails**2 * beyond / self._rows))

    @property
    def lows(self) -> Array:
        return np.asarray(self._lows * self.stretches)

    @property
    def highs(self) -> Array:
        return np.asarray(self._highs * self.stretches)

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / np.maximum(self._rows, 1))

    @property
    def mean_squares(self) -> Array:
        return np.asarray(self._squares / np.maximum(self._rows, 1))


class Histograms:
    """For each pool, of its stretched values over their channels' factors. Those lie within ±1."""

    def __init__(self, pools: Array, factors: Array, moments: Moments) -> None:
        self._pools, self._factors, self._moments = pools, factors, moments
        self._counts = {pool: np.zeros(2 * _BINS + 1) for pool in np.unique(pools[factors > 0])}

    def observe(self, channels: Array, tensor: Array) -> None:
        if (counts := self._counts.get(self._pools[channels[0]])) is not None:
            gains = _BINS * self._moments.stretches[channels] / self._factors[channels]
            bins = tensor * gains.astype(np.float32) + (_BINS + 0.5)
            places = bins.clip(0, 2 * _BINS).astype(np.intp)
            counts += np.bincount(places.ravel(), minlength=len(counts))

    def encoding(self) -> tuple[Array, Array]:
        """The spans and the origins."""
        spans, origins = np.zeros((2, len(self._pools)))
        for pool, counts in self._counts.items():
            factors = self._factors[members := self._pools == pool]
            lows, highs = (x[members] / factors for x in (self._moments.lows, self._moments.highs))
            low, high = _best_range(counts, lows.min(), highs.max())
            spans[members], origins[members] = (high - low) * factors, -low / (high - low)
        return spans, origins


def _best_range(histogram: Array, lowest: float, highest: float) -> tuple[float, float]:
    """The one with the least squared error. Clipping a few outliers makes the steps finer."""
    values = np.linspace(-1, 1, len(histogram))
    lows, highs = lowest * _KEPT_SHARES, highest * _KEPT_SHARES
    below = np.maximum(lows[:, None] - values, 0) ** 2 @ histogram
    above = np.maximum(values - highs[:, None], 0) ** 2 @ histogram
    rounded = histogram.sum() - histogram[_BINS]  # zeros are exact
    rounding = rounded * ((highs - lows[:, None]) / LARGEST_CODE) ** 2 / 12
    errors = rounding + below[:, None] + above
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
