"""Reading an axis beyond its ends, and between its cells."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln._errors import require
from netkiln._specs import Array, Shape
from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first
from netkiln.importers.compositions.formulas import total
from netkiln.importers.compositions.statistics import mean

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]  # as NumPy's

_CUBIC_SHARPNESS = -0.75


def pad_or_crop(
    b: Builder, x: Value, axis: int, before: int, after: int, mode: PadMode, fill: float = 0
) -> Value:
    """A negative amount crops."""
    extent, pads = x.shape[axis], (max(before, 0), max(after, 0))
    require(before + extent + after > 0, f"padding of {before, after} crops all of {x}")
    kept = range(max(-before, 0), sum(pads) + extent + min(after, 0))
    if mode == "constant" or not any(pads):
        return b.take(b.pad_axis(x, axis, *pads, fill), axis, kept)
    require(extent, f"{x} has no edge to extend")
    return b.gather(x, np.pad(np.arange(extent), pads, mode)[kept.start : kept.stop], axis)


def adaptive_mean_pool(b: Builder, x: Value, image: Shape) -> Value:
    """Averages a channels-first tensor over bins that cover it evenly, and so may overlap."""
    pairs = list(zip(x.shape[2:], image, strict=True))
    require(min(map(min, pairs)) > 0, f"cannot pool {x} to {image}")
    if not any(extent % bins for extent, bins in pairs):
        size = tuple(extent // bins for extent, bins in pairs)
        layout = channels_first(len(size))
        return b.emit(ops.Pool(x, "mean", window=Window(size, size), layout=layout))
    for axis, (extent, bins) in enumerate(pairs, 2):
        ends = [(at * extent // bins, -(-(at + 1) * extent // bins)) for at in range(bins)]
        x = b.concat([mean(b, b.slice(x, axis, *cells), [axis]) for cells in ends], axis)
    return x


def interpolate(b: Builder, x: Value, axis: int, places: Array, *, cubic: bool = False) -> Value:
    """The values at fractional places along an axis, beyond whose ends the edge repeats."""
    first = np.floor(places)

    def contribution(offset: int) -> Value:
        distance = np.abs(first + offset - places)
        weights = _cubic_weights(distance) if cubic else 1 - distance
        cells = b.gather(x, (first + offset).clip(0, x.shape[axis] - 1), axis)
        return cells * b.along(b.constant(weights, x.dtype), axis, x.rank)

    return total(map(contribution, range(-1, 3) if cubic else range(2)))


def _cubic_weights(distance: Array) -> Array:
    """Keys' kernel, for distances up to 2."""
    a = _CUBIC_SHARPNESS
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), np.polyval([1, -5, 8, -4], distance)
    return np.where(distance <= 1, near, a * far)
