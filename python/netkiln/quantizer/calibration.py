"""Watches the float model run, and chooses how each channel of each source is encoded.

A channel's scale is `step * range**strength`. Sources that are joined form a pool, with one step,
strength and zero point. The next layer takes the scales into its weights, so they cost nothing
at run time, and a larger strength moves more of a channel's outliers there (as SmoothQuant does).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Program
from netkiln.dialect.interface import set_outputs
from netkiln.quantizer.layers import Layer, Network
from netkiln.quantizer.samples import Runner, Samples
from netkiln.support import Array
from netkiln.support.progress import counting

LARGEST_CODE, LARGEST_WEIGHT = 255, 127

_STRENGTHS = 0, 0.25, 0.5, 0.75  # below 1, a quiet channel keeps room for what no sample showed
_QUIETEST = 1 / 64  # of a pool's range: the least that a channel's is taken to be
_BINS = 2048
_KEPT_SHARES = np.geomspace(1, 1 / 8, 49)  # of a range, where it is clipped
_CLIPPING_PENALTY = 4  # since other inputs reach further than the samples


@dataclass(frozen=True)
class Encoding:
    """By channel. Where the samples showed nothing but zeros, or no finite range, a scale is 0."""

    scales: Array
    zero_points: Array
    means: Array


def calibrate(program: Program, network: Network, samples: Samples) -> Encoding:
    probe = Runner(_returning_sources(program), samples, "compiling the float model")

    def observed(activity: str) -> Iterator[tuple[Array, Array]]:
        """Each source of each sample, as its channels and the rows of them."""
        with counting(
            activity, probe.outputs(samples.calibrating), len(samples.calibrating)
        ) as runs:
            for outputs in runs:
                for source, array in zip(network.sources, outputs.values(), strict=True):
                    if array.size:
                        yield network.channels[source.handle], array.reshape(-1, array.shape[-1])

    pools = _pools(network.joined)
    with np.errstate(all="ignore"):
        moments = _Moments(len(pools), observed("finding ranges"))
        factors = np.zeros(len(pools))
        for pool in np.unique(pools):
            factors[pools == pool] = _smoothing(network, moments, pools == pool)[pools == pool]
        scales, zero_points = _clipped(pools, moments, factors, observed("choosing scales"))
    return Encoding(scales.astype(np.float32), zero_points, moments.means)


def _returning_sources(program: Program) -> Program:
    copy = program.clone()
    with copy.editing() as b:
        for function in copy.functions:
            sources = Network(b, function, calibrated=True).sources
            set_outputs(function, {str(at): x.handle for at, x in enumerate(sources)})
    copy.erase_unused_measures()
    return copy


def _pools(joined: list[Array]) -> Array:
    """For each channel, the least one that it is joined with."""
    pools = np.arange(max(channels.max() for channels in joined) + 1)
    for channels in joined:
        pools[np.isin(pools, pools[channels])] = pools[channels].min()
    return pools


class _Moments:
    """By channel. A range always includes 0, which padding needs a code for."""

    def __init__(self, count: int, observed: Iterable[tuple[Array, Array]]) -> None:
        self.lows, self.highs, sums, squares, seen = np.zeros((5, count))
        for channels, rows in observed:
            self.lows[channels] = np.minimum(self.lows[channels], rows.min(0))
            self.highs[channels] = np.maximum(self.highs[channels], rows.max(0))
            sums[channels] += rows.sum(0)
            squares[channels] += np.einsum("ij,ij->j", rows, rows)
            seen[channels] += len(rows)
        self.means, self.mean_squares = np.stack([sums, squares]) / np.maximum(seen, 1)


def _smoothing(network: Network, moments: _Moments, in_pool: Array) -> Array:
    """The factors of a pool's channels, at the strength that gives its layers the least noise."""
    ranges = np.maximum(moments.highs, -moments.lows)
    widest = ranges[in_pool].max()
    if not np.finfo(np.float32).tiny ** 0.5 < widest < np.finfo(np.float32).max ** 0.5:
        return np.zeros(len(ranges))
    inputs = ((x, network.channels[x.input.handle]) for x in network.layers if x.is_integer)
    readers = [(layer, channels) for layer, channels in inputs if in_pool[channels[0]]]

    def noise(factors: Array) -> float:
        high, low = ((ends / factors)[in_pool] for ends in (moments.highs, moments.lows))
        step = (high.max() - low.min()) / LARGEST_CODE
        return sum(_noise(x, factors[at], step, moments.mean_squares[at]) for x, at in readers)

    shares: Array = np.maximum(ranges / widest, _QUIETEST)
    choices: list[Array] = [widest * shares**strength for strength in reversed(_STRENGTHS)]
    return min(choices, key=noise)


def _noise(layer: Layer, factors: Array, step: float, mean_squares: Array) -> float:
    """The power that rounding adds to a layer's result, as a share of that result's own."""
    taps, depth, groups, _ = (weights := layer.matrices).shape
    factors, powers = (x.reshape(groups, depth).T for x in (factors, mean_squares))
    energies = np.einsum("tigo,tigo->ig", weights, weights)
    peaks = (np.abs(weights).max(0) * factors[..., None].astype(np.float32)).max(0)
    weight_steps = np.square(peaks / LARGEST_WEIGHT, dtype=np.float64).sum(-1)
    of_inputs = step**2 * (energies * factors**2).sum()
    of_weights = taps * (weight_steps * (powers / factors**2).sum(0)).sum()
    return float((of_inputs + of_weights) / max((energies * powers).sum(), np.finfo(float).tiny))


def _clipped(
    pools: Array, moments: _Moments, factors: Array, observed: Iterable[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The scales and zero points. Each pool has a histogram of its smoothed values, within ±1."""
    histograms = {pool: np.zeros(2 * _BINS + 1) for pool in np.unique(pools[factors > 0])}
    for channels, rows in observed:
        if (histogram := histograms.get(pools[channels[0]])) is not None:
            bins = rows * (_BINS / factors[channels]).astype(np.float32) + np.float32(_BINS + 0.5)
            histogram += np.bincount(
                bins.clip(0, 2 * _BINS).astype(np.intp).ravel(), None, len(histogram)
            )
    scales, zero_points = np.zeros(len(pools)), np.zeros(len(pools), np.uint8)
    for pool, histogram in histograms.items():
        members = pools == pool
        lowest, highest = ((ends / factors)[members] for ends in (moments.lows, moments.highs))
        low, high = _best_range(histogram, lowest.min(), highest.max())
        step = (high - low) / LARGEST_CODE
        scales[members], zero_points[members] = step * factors[members], round(-low / step)
    return scales, zero_points


def _best_range(histogram: Array, lowest: float, highest: float) -> tuple[float, float]:
    """The one with the least squared error. Clipping a few outliers makes the steps finer."""
    values, lows, highs = (
        np.linspace(-1, 1, len(histogram)),
        lowest * _KEPT_SHARES,
        highest * _KEPT_SHARES,
    )
    below = np.maximum(lows[:, None] - values, 0) ** 2 @ histogram
    above = np.maximum(values - highs[:, None], 0) ** 2 @ histogram
    rounded = histogram.sum() - histogram[_BINS]  # zeros are exact
    rounding = rounded * ((highs - lows[:, None]) / LARGEST_CODE) ** 2 / 12
    errors = rounding + _CLIPPING_PENALTY * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
