"""Reading an axis beyond its ends, and between its cells, and trading cells for channels."""

import math
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.spans import Span
from netkiln.importers.compositions.formulas import floor_mod, total
from netkiln.support import Array, is_fixed, maximum, provably, require, require_all
from netkiln.support.limits import check_computed, unrolled
from netkiln.support.sizes import refuse

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]  # as NumPy's
_LONGEST_SCALED, _MOST_DENOMINATOR = 2**20, 1000


def pad_or_crop(
    b: Builder, x: Value, axis: int, before: int, after: int, mode: PadMode, fill: float = 0
) -> Value:
    """A negative amount crops."""
    extent, pads = x.shape[axis], (maximum(before, 0), maximum(after, 0))
    require(before + extent + after > 0, f"padding of {before, after} crops all of {x}")
    kept = Span(maximum(-before, 0), before + extent + after)
    if mode == "constant" or provably(sum(pads) == 0):
        return b.take(b.pad_axis(x, axis, *pads, fill), axis, kept)
    require(extent > 0, f"{x} has no edge to extend")
    places = b.iota(kept.length) - before
    return b.gather(x, b.cast(_folded_in(b, places, extent, mode), np.int32), axis)


def _folded_in(b: Builder, places: Value, extent: int, mode: PadMode) -> Value:
    """The cell that stands at each place, which may be beyond either end."""
    if mode == "edge":
        return b.minimum(b.maximum(places, 0), extent - 1)
    period = {"wrap": extent, "symmetric": 2 * extent, "reflect": maximum(2 * extent - 2, 1)}[mode]
    cells = floor_mod(b, places, period)
    return cells if mode == "wrap" else b.minimum(cells, period - (mode == "symmetric") - cells)


def scaled_extent(extent: int, scale: float, dtype: DTypeLike) -> int:
    """The floor of their product, which is rounded to `dtype` first."""
    factor = np.asarray(scale, dtype)
    if is_fixed(extent):
        return int(factor * np.asarray(extent, dtype))
    # A simple fraction gives the same, up to some length.
    numerator, denominator = (
        Fraction(factor.item()).limit_denominator(_MOST_DENOMINATOR).as_integer_ratio()
    )
    tried = np.arange(_LONGEST_SCALED + 1)
    agrees = tried * numerator // denominator == np.floor(factor * tried.astype(dtype))
    longest = _LONGEST_SCALED if agrees.all() else int(agrees.argmin()) - 1
    if longest < _MOST_DENOMINATOR:
        refuse(extent)
    require(extent <= longest, f"a longer axis times {scale:g} is rounded in another way")
    return extent * numerator // denominator


def interpolate(
    b: Builder,
    x: Value,
    axis: int,
    places: Value | Array,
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
    places = places if isinstance(places, Value) else b.constant(places)
    check_computed(len(unrolled(2 * reach)), places.size)
    if places.constant is not None:  # these fold, so that the wider type costs nothing
        places = b.cast(places, np.float64)
    last = b.constant(x.shape[axis] - 1, places.dtype)
    rows = [b.floor(places) + offset for offset in range(1 - reach, 1 + reach)]

    def weight_of(cells: Value) -> Value:
        distance = b.abs(cells - places) / blur
        weight = cubic_weight(b, distance, sharpness) if cubic else b.maximum(1 - distance, 0)
        return weight if repeats_edge else b.select((cells >= 0) & (cells <= last), weight, 0)

    weights = list(map(weight_of, rows))
    whole = total(weights)
    whole = b.select(b.equal(whole, 0), 1, whole)
    cells = b.stack([_inside(b, cells, x.shape[axis]) for cells in rows], 0)
    shares = b.stack([b.cast(weight / whole, x.dtype) for weight in weights], 0)
    return b.emit(ops.Resample(x, cells, shares, axis % x.rank))


def take_nearest(b: Builder, x: Value, axis: int, cells: Value) -> Value:
    """`cells` are whole floats. Beyond the axis its edge repeats."""
    return b.gather(x, _inside(b, cells, x.shape[axis]), axis)


def _inside(b: Builder, cells: Value, extent: int) -> Value:
    return b.cast(b.minimum(b.maximum(cells, 0), extent - 1), np.int32)


def cubic_weight(b: Builder, d: Value, a: float) -> Value:
    """Keys' kernel, at the distances `d`."""
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d - 4
    return b.select(d <= 1, near, b.select(d < 2, a * far, 0))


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
    require(x.rank == 4 and block > 0, problem := f"cannot cut {x} into squares of {block}")
    require_all((extent % block == 0 for extent in x.shape[2:]), problem)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    squares = b.reshape(x, (batch, channels, height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return b.reshape(b.transpose(squares, order), (batch, channels * block**2, height, width))
