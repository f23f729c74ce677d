"""How far the scales of channels follow their ranges.

A channel's scale is `step * range**strength`. Sources that are joined form a pool, with one step,
strength and zero point. The next layer takes the scales into its weights, so they cost nothing
at run time, and a larger strength moves more of a channel's outliers there (as SmoothQuant does).
"""

import numpy as np

from netkiln.quantizer.layers import Layer, Network
from netkiln.quantizer.ranges import LARGEST_CODE, LARGEST_WEIGHT, Moments
from netkiln.support import Array

_STRENGTHS = 0, 0.25, 0.5, 0.75  # below 1, a quiet channel keeps room for what no sample showed
_QUIETEST = 1 / 64  # of a pool's range: the least that a channel's is taken to be


def smoothing(network: Network, moments: Moments, in_pool: Array) -> Array:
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
        limits = factors * max(high.max(), -low.min())
        errors = (step * factors) ** 2 / 12 + moments.clipping(limits)
        return sum(_noise(x, factors[at], errors[at], powers[at]) for x, at in readers)

    shares: Array = np.maximum(ranges / widest, _QUIETEST)
    choices: list[Array] = [widest * shares**strength for strength in reversed(_STRENGTHS)]
    return min(choices, key=noise)


def _noise(layer: Layer, factors: Array, errors: Array, mean_squares: Array) -> float:
    """The share of a result's power that its input's `errors` and its weights' rounding add."""
    taps, depth, groups, _ = (weights := layer.matrices).shape
    by_channel = factors, errors, mean_squares
    factors, errors, powers = (x.reshape(groups, depth).T for x in by_channel)
    energies = np.einsum("tigo,tigo->ig", weights, weights)
    peaks = (np.abs(weights).max(0) * factors[..., None].astype(np.float32)).max(0)
    weight_steps = np.square(peaks / LARGEST_WEIGHT, dtype=np.float64).sum(-1)
    of_inputs = (energies * errors).sum()
    of_weights = taps / 12 * (weight_steps * (powers / factors**2).sum(0)).sum()
    return float((of_inputs + of_weights) / max((energies * powers).sum(), np.finfo(float).tiny))
