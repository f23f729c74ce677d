"""Reading an axis beyond its ends, and between its cells, and trading cells for channels."""

import math
from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions.formulas import total
from netkiln.support import Array, require
from netkiln.support.limits import check_computed, unrolled

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]  # as NumPy's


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
    check_computed(extent + sum(pads))
    return b.gather(x, np.pad(np.arange(extent), pads, mode)[kept.start : kept.stop], axis)


def interpolate(
    b: Builder,
    x: Value,
    axis: int,
    places: Array,
    *,
    cubic: bool = False,
    sharpness: float = -0.75,
    blur: float = 1,
    repeats_edge: bool = True,
) -> Value:
    """The values at fractional places along an axis.

    `sharpness` shapes the cubic kernel, and `blur` widens either kernel, against aliasing. Beyond
    the axis its edge repeats, or else those cells take no part.
    """
    reach = math.ceil(blur * (2 if cubic else 1))
    check_computed(len(unrolled(2 * reach)), places.size)
    cells = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
    distances, last = np.abs(cells - places) / blur, x.shape[axis] - 1
    weights = _cubic_weights(distances, sharpness) if cubic else np.maximum(1 - distances, 0)
    if not repeats_edge:
        weights *= (cells >= 0) & (cells <= last)
    weights /= np.where(weights.any(0), weights.sum(0), 1)
    return total(
        b.gather(x, row.clip(0, last), axis) * b.along(b.constant(weight, x.dtype), axis, x.rank)
        for row, weight in zip(cells, weights, strict=True)
    )


def _cubic_weights(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), np.polyval([1, -5, 8, -4], distance)
    return np.select([distance <= 1, distance < 2], [near, a * far])


def depth_to_space(b: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
    """Spreads channels over squares. They count [channel, y, x], or else [y, x, channel]."""
    fits = x.rank == 4 and block > 0 and x.shape[1] % block**2 == 0
    require(fits, f"cannot spread the channels of {x} over squares of {block}")
    batch, channels, height, width = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    depth = (channels, block, block) if channels_first else (block, block, channels)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    spread = b.transpose(b.reshape(x, (batch, *depth, height, width)), order)
    return b.reshape(spread, (batch, channels, height * block, width * block))


def space_to_depth(b: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
    """The reverse of `depth_to_space`."""
    fits = x.rank == 4 and block > 0 and x.shape[2] % block == x.shape[3] % block == 0
    require(fits, f"cannot cut {x} into squares of {block}")
    batch, channels, height, width = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    squares = b.reshape(x, (batch, channels, height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return b.reshape(b.transpose(squares, order), (batch, channels * block**2, height, width))
