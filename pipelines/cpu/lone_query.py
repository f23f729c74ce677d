"""Attention for one query, whose features fill the lanes."""

import numpy as np

from netkiln.pipelines.cpu.functions import combine_lanes, weight_of
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.cpu.rows import larger
from netkiln.pipelines.cpu.sharing import runs
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import F32, Register, fma

KEYS_AT_ONCE = 96


def attend(
    scoring: Scoring,
    width: int,
    query: Buffer,
    keys: Buffer,
    values: Buffer,
    mask: Buffer | None,
    destination: Pointer,
) -> None:
    """An online softmax. The features of each query, key and value must be neighbours in memory.

    for each block of keys:
        for each key:  scores[key] = scale * dot(query, key) + mask[key]
        new = max(peak, scores);  rescale = exp(peak - new);  peak = new
        powers = exp(scores - peak);  total = total * rescale + sum(powers)
        sums[features] = sums * rescale + sum(powers[key] * values[key] for each key)
    store sums / total
    """
    (depth, length), vector = keys.shape, Lanes.full(width)
    deep, wide = (Lanes.covering(size, width) for size in (depth, values.shape[1]))
    scores = Buffer.scratch((KEYS_AT_ONCE + width,), F32)
    zeros = Register.constant(0, F32).splat(width)
    # The peak starts finite, so that a masked score weighs 0 and not NaN.
    state = [Register.constant(np.finfo(F32).min, F32), zeros, *[zeros] * len(wide)]
    for start, count in runs(length, KEYS_AT_ONCE, carrying=state):
        peaks, parts = state[:1], [query.start.load(lanes) for lanes in deep]
        for key in loop(count, carrying=peaks):
            products = zeros
            for part, lanes in zip(parts, deep, strict=True):
                products = fma(part, keys[0, start + key].load(lanes), products)
            score = combine_lanes("add", products) * scoring.scale
            score = scoring.masked(score, mask[start + key].element()) if mask else score
            scores[key].set_element(score)
            peaks[0] = larger(peaks[0], score)
        scores[count].store(vector, zeros.like(-np.inf))
        peak, added = peaks[0].splat(width), [zeros] * (1 + len(wide))
        for at in loop((count + width - 1) // width, carrying=added):
            powers = weight_of(scores[at * width].load(vector) - peak)
            scores[at * width].store(vector, powers)
            added[0] += powers
        for key in loop(count, carrying=added):
            power = scores[key].element().splat(width)
            for at, lanes in enumerate(wide, 1):
                added[at] = fma(power, values[start + key].load(lanes), added[at])
        rescale = weight_of(state[0].splat(width) - peak)
        state[:] = (
            peaks[0],
            *(fma(old, rescale, new) for old, new in zip(state[1:], added, strict=True)),
        )
    total = combine_lanes("add", state[1]).splat(width)
    for lanes, sums in zip(wide, state[2:], strict=True):
        destination.store(lanes, scoring.guarded(sums / total, total))
