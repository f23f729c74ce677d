"""Rounds the weights of an integer layer, with a scale for each output channel."""

from typing import NamedTuple

import numpy as np

from netkiln.quantizer.calibration import InputCodes
from netkiln.quantizer.correlation import Correlations
from netkiln.quantizer.headroom import weight_sums
from netkiln.quantizer.ranges import LARGEST_WEIGHT
from netkiln.support import Array

_LARGEST_BIAS = 2**30  # in steps, so that it fits in int32 beside the sum
_ROUNDING_ROOM = 4  # steps that the roundings in a sum of taps seldom exceed


class IntegerWeights(NamedTuple):
    codes: Array
    scales: Array  # of the int32 sums
    bias: Array  # in those steps


def rounded(
    matrices: Array, bias: Array, input: InputCodes, seen: Correlations, bits: int
) -> IntegerWeights:
    """`matrices` are [tap, input channel, group, output channel]. They take in the input's scales.

    The bias also takes back what the rounding adds to the mean result. The weights leave room for
    the transforms that an input of so many `bits` allows.
    """
    taps, depth, groups, _ = matrices.shape
    scales, means = (x.reshape(groups, depth).T for x in (input.scales, input.means))
    weights, sums = matrices * scales[..., None], weight_sums(taps, bits)
    largest = LARGEST_WEIGHT - _ROUNDING_ROOM * (len(sums) > taps)
    least = np.maximum(np.abs(bias).reshape(groups, -1) / _LARGEST_BIAS, np.finfo(np.float32).tiny)
    steps = np.maximum(_peaks(sums, weights).max(0) / largest, least).astype(np.float32)
    codes = _with_feedback(exact := weights / steps, seen, input.scales)
    if (peaks := _peaks(sums, codes)).max() > LARGEST_WEIGHT:
        shrunk = codes * (LARGEST_WEIGHT - taps / 2) / np.maximum(peaks, 1)
        codes = np.where(peaks > LARGEST_WEIGHT, np.rint(shrunk), codes)
    drift = np.einsum("igo,ig->go", (codes - exact).sum(0), means / scales)
    corrected = np.rint(bias / steps.ravel() - drift.ravel())
    return IntegerWeights(codes.astype(np.int8), steps.ravel(), corrected.astype(np.int32))


def _peaks(sums: Array, weights: Array) -> Array:
    return np.asarray(np.abs(np.tensordot(sums, weights, 1)).max(0))


def _with_feedback(exact: Array, seen: Correlations, input_scales: Array) -> Array:
    """Each weight is rounded so as to make up for the errors of those before it, as in GPTQ."""
    across_taps, across_channels = map(_feedback, (seen.of_taps(), seen.of_channels(input_scales)))
    _, depth, groups, outputs = exact.shape
    wanted = np.stack([seen.in_runs(tap.swapaxes(0, 1)) for tap in exact])
    errors = np.zeros_like(wanted)
    for tap, (weights, own) in enumerate(zip(wanted, errors, strict=True)):
        aims = weights - across_channels @ np.tensordot(across_taps[tap, :tap], errors[:tap], 1)
        for at in range(weights.shape[2]):
            aim = aims[:, :, at] - (across_channels[:, :, at, None, :at] @ own[:, :, :at])[:, :, 0]
            own[:, :, at] = np.rint(aim).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT) - weights[:, :, at]
    codes = np.rint(wanted + errors).reshape(len(exact), groups, -1, outputs)
    return np.asarray(codes[:, :, :depth].swapaxes(1, 2))


def _feedback(covariance: Array) -> Array:
    """The unit lower triangular M for which the covariance is Mᵀ D M, with D diagonal."""
    lower = np.linalg.cholesky(covariance[..., ::-1, ::-1])[..., ::-1, ::-1].swapaxes(-1, -2)
    return np.asarray(lower / np.einsum("...ii->...i", lower)[..., None], np.float32)
