"""Rounds weights to codes in blocks, for which no samples are needed."""

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect.blocks import Blocks, block_for
from netkiln.support import Array

_BLOCK = 32
_STRETCHES = {8: (1.0,), 4: (1.0, 0.93, 1.07, 1.14)}  # of a block's codes, over the range they have
_WEIGHTS_AT_ONCE = 2**17  # so that they stay in the cache
_LEAST_HALF = 2.0**-17  # a smaller scale has too few digits in float16


def in_blocks(weights: Array, axis: int, bits: int) -> Blocks:
    """A scale has the sign that gives a block's largest weight the most negative code."""
    lines = np.moveaxis(weights, axis, 0)
    depth, *others = lines.shape
    block = block_for(depth, _BLOCK)
    padded = np.pad(lines.reshape(depth, -1), [(0, -depth % block), (0, 0)])
    blocks = padded.reshape(-1, block, padded.shape[1])
    codes, scales = np.empty(blocks.shape, np.uint8), np.empty(blocks[:, 0].shape, np.float32)
    dtype, width = _scale_dtype(padded, bits), max(_WEIGHTS_AT_ONCE // len(padded), 64)
    for start in range(0, padded.shape[1], width):
        columns = np.s_[..., start : start + width]
        codes[columns], scales[columns] = _rounded(blocks[columns], bits, dtype)

    def restored(x: Array) -> Array:
        return np.moveaxis(x.reshape(-1, *others)[:depth], 0, axis)

    return Blocks(restored(codes), restored(scales), None, axis, block, bits)


def _scale_dtype(columns: Array, bits: int) -> DTypeLike:
    scales = np.abs(columns).max(0) / 2 ** (bits - 1)
    fits = ((scales == 0) | (scales > _LEAST_HALF)) & (scales < np.finfo(np.float16).max / 2)
    return np.float16 if fits.all() else np.float32


def _rounded(blocks: Array, bits: int, scale_dtype: DTypeLike) -> tuple[Array, Array]:
    """The best of a few roundings of [block, weight, column], each with its least-squares scale."""
    half, highs, lows = 2 ** (bits - 1), blocks.max(1), blocks.min(1)
    peaks = np.where(highs > -lows, highs, lows)
    units = _ratio(blocks, peaks[:, None]) * -half

    def nearest(steps: Array) -> Array:
        return np.asarray(np.rint(steps).clip(-half, half - 1))

    factors, gains = np.zeros_like(peaks), np.zeros_like(peaks)
    for stretch in _STRETCHES[bits]:
        codes = nearest(units * stretch)
        along, norms = (np.einsum("bwc,bwc->bc", codes, x) for x in (units, codes))
        gain = (factor := _ratio(along, norms)) * along
        factors, gains = np.where(gain > gains, factor, factors), np.maximum(gain, gains)
    scales = (factors * (peaks / -half)).astype(scale_dtype).astype(np.float32)
    return nearest(_ratio(blocks, scales[:, None])) + half, scales


def _ratio(dividends: Array, divisors: Array) -> Array:
    """It is 0 where both are."""
    return np.asarray(dividends / np.where(divisors == 0, np.inf, divisors))
