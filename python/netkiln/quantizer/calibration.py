"""Watches the float model run, and chooses how each channel of each source is encoded.

A channel's scale is `step * range**strength`. Sources that are joined form a pool, with one step,
strength and zero point. The next layer takes the scales into its weights, so they cost nothing
at run time, and a larger strength moves more of a channel's outliers there (as SmoothQuant does).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Program, Value
from netkiln.dialect.interface import set_outputs
from netkiln.quantizer.correlation import Correlations
from netkiln.quantizer.layers import Layer, Network
from netkiln.quantizer.samples import Runner, Samples
from netkiln.support import Array
from netkiln.support.progress import counting

LARGEST_CODE, LARGEST_WEIGHT = 255, 127

_STRENGTHS = 0, 0.25, 0.5, 0.75  # below 1, a quiet channel keeps room for what no sample showed
_QUIETEST = 1 / 64  # of a pool's range: the least that a channel's is taken to be
_BINS = 2048
_KEPT_SHARES = np.geomspace(1, 1 / 8, 49)  # of a range, where it is clipped
_TAIL_LENGTHS = 2  # beyond the samples' peak, of an exponential tail


class InputCodes(NamedTuple):
    """How one tensor is encoded. The arrays are by channel."""

    scales: Array
    zero_point: int
    means: Array
    bits: int


@dataclass(frozen=True)
class Calibration:
    """By channel. Where the samples showed nothing but zeros, or no finite range, a span is 0."""

    spans: Array  # from the lowest code's value to the highest's
    origins: Array  # where 0 lies in the span, from 0 to 1
    means: Array
    pools: Array
    correlations: dict[int, Correlations]  # by layer

    def codes_of(self, channels: Array, bits: int) -> InputCodes:
        largest = 2**bits - 1
        scales = (self.spans[channels] / largest).astype(np.float32)
        return InputCodes(
            scales, round(self.origins[channels[0]] * largest), self.means[channels], bits
        )


def calibrate(program: Program, network: Network, samples: Samples) -> Calibration:
    probe = Runner(_returning_watched(program), samples, "compiling the float model")
    numbers, pools = samples.calibrating, _pools(network.joined)

    def observed(activity: str, tensors: list[Value]) -> Iterator[tuple[Value, Array]]:
        with counting(activity, probe.outputs(numbers), len(numbers)) as runs:
            for outputs in runs:
                pairs = zip(tensors, outputs.values(), strict=False)
                yield from ((tensor, array) for tensor, array in pairs if array.size)

    moments, factors = _Moments(len(pools), len(numbers)), np.zeros(len(pools))
    with np.errstate(all="ignore"):
        for source, array in observed("finding ranges", network.sources):
            moments.observe(network.channels[source.handle], array)
        for pool in np.unique(pools):
            factors[pools == pool] = _smoothing(network, moments, pools == pool)[pools == pool]
        histograms = _Histograms(pools, factors, moments)
        correlations = dict(_correlations(network, moments.means, factors))
        for tensor, array in observed("choosing scales", _watched(network)):
            if network.is_source(tensor.handle):
                histograms.observe(network.channels[tensor.handle], array)
            for number in network.readers[tensor.handle] & correlations.keys():
                if network.layers[number].input.handle == tensor.handle:
                    correlations[number].observe(array)
    return Calibration(*histograms.encoding(), moments.means, pools, correlations)


def _correlations(
    network: Network, means: Array, factors: Array
) -> Iterator[tuple[int, Correlations]]:
    for number, layer in enumerate(network.layers):
        if layer.is_integer and factors[at := network.channels[layer.input.handle]].all():
            yield number, Correlations(layer, means[at], factors[at])


def _watched(network: Network) -> list[Value]:
    """The sources, and then the layers' other inputs."""
    inputs = (layer.input for layer in network.layers if layer.is_integer)
    return list({x.handle: x for x in (*network.sources, *inputs)}.values())


def _returning_watched(program: Program) -> Program:
    copy = program.clone()
    with copy.editing() as b:
        for function in copy.functions:
            watched = _watched(Network(b, function, calibrated=True))
            set_outputs(function, {str(at): x.handle for at, x in enumerate(watched)})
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

    def __init__(self, count: int, samples: int) -> None:
        self._lows, self._highs, self._sums, self._squares, self._rows = np.zeros((5, count))
        self._peaks = np.zeros(
            (1 + math.isqrt(samples - 1), count)
        )  # of the samples that reach furthest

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
    def stretches(self) -> Array:
        """How much further other inputs will reach, to judge by how the samples' peaks thin out."""
        excess = (self._peaks - self._peaks[0]).sum(0) / max(len(self._peaks) - 1, 1)
        return np.asarray(1 + _TAIL_LENGTHS * np.nan_to_num(excess / self._peaks[-1]))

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


def _smoothing(network: Network, moments: _Moments, in_pool: Array) -> Array:
    """The factors of a pool's channels, at the strength that gives its layers the least noise."""
    ranges = np.maximum(moments.highs, -moments.lows)
    widest = ranges[in_pool].max()
    if not np.finfo(np.float32).tiny ** 0.5 < widest < np.finfo(np.float32).max ** 0.5:
        return np.zeros(len(ranges))
    inputs = ((x, network.channels[x.input.handle]) for x in network.layers if x.is_integer)
    readers = [(layer, channels) for layer, channels in inputs if in_pool[channels[0]]]

    powers = moments.mean_squares

    def noise(factors: Array) -> float:
        high, low = ((ends / factors)[in_pool] for ends in (moments.highs, moments.lows))
        step = (high.max() - low.min()) / LARGEST_CODE
        return sum(_noise(x, factors[at], step, powers[at]) for x, at in readers)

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


class _Histograms:
    """For each pool, of its stretched values over their channels' factors. Those lie within ±1."""

    def __init__(self, pools: Array, factors: Array, moments: _Moments) -> None:
        self._pools, self._factors, self._moments = pools, factors, moments
        self._counts = {pool: np.zeros(2 * _BINS + 1) for pool in np.unique(pools[factors > 0])}

    def observe(self, channels: Array, tensor: Array) -> None:
        if (counts := self._counts.get(self._pools[channels[0]])) is not None:
            gains = _BINS * self._moments.stretches[channels] / self._factors[channels]
            bins = tensor * gains.astype(np.float32) + (_BINS + 0.5)
            counts += np.bincount(
                bins.clip(0, 2 * _BINS).astype(np.intp).ravel(), None, len(counts)
            )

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
    values, lows, highs = (
        np.linspace(-1, 1, len(histogram)),
        lowest * _KEPT_SHARES,
        highest * _KEPT_SHARES,
    )
    below = np.maximum(lows[:, None] - values, 0) ** 2 @ histogram
    above = np.maximum(values - highs[:, None], 0) ** 2 @ histogram
    rounded = histogram.sum() - histogram[_BINS]  # zeros are exact
    rounding = rounded * ((highs - lows[:, None]) / LARGEST_CODE) ** 2 / 12
    errors = rounding + below[:, None] + above
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
