"""Padding and resizing."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import measured
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import (
    Array,
    NetkilnError,
    concerning,
    is_float,
    maximum,
    possibly,
    provably,
    require,
    require_all,
)
from netkiln.support.dtypes import promote_types
from netkiln.support.sizes import refuse

_PAD_MODES: dict[str, c.PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}
_NEAREST: dict[str, c.Unary] = {
    "round_prefer_floor": lambda b, places: b.ceil(_snapped(b, places) - 0.5),
    "round_prefer_ceil": lambda b, places: b.floor(_snapped(b, places) + 0.5),
    "floor": Builder.floor,
    "ceil": Builder.ceil,
}


@handles("Pad")
def pad(
    b: Builder,
    x: Value,
    pads: Ints,
    value: Value | float = 0,
    axes: Ints | None = None,
    *,
    mode: str,
) -> Value:
    """Negative amounts crop: after a constant padding, and before any other."""
    require(mode in _PAD_MODES, f"unknown mode {mode!r}")
    axes = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    require(len(pads) == 2 * len(axes), f"{pads} are not two amounts for each of {len(axes)} axes")
    given = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    amounts = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    added, removed = ([(maximum(s * m, 0), maximum(s * n, 0)) for m, n in amounts] for s in (1, -1))
    if mode == "constant":
        return _cropped(b, _surrounded(b, x, added, value), removed)
    x = _cropped(b, x, removed)
    for axis, (before, after) in enumerate(added):
        if possibly(before + after > 0):
            x = c.pad_or_crop(b, x, axis, before, after, _PAD_MODES[mode])
    return x


def _cropped(b: Builder, x: Value, amounts: Sequence[tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(amounts):
        x = b.slice(x, axis, before, x.shape[axis] - after)
    return x


def _surrounded(
    b: Builder, x: Value, amounts: Sequence[tuple[int, int]], fill: Value | float
) -> Value:
    if not isinstance(fill, Value):
        return b.pad(x, amounts, fill)
    if fill.constant is not None and fill.size <= 1:
        number = fill.constant.sum().item()
        if is_float(x.dtype) or float(number) == number:  # the op holds it as a float
            return b.pad(x, amounts, number)
    is_inside = b.pad(b.full(x.shape, True, bool), amounts)
    return b.select(is_inside, b.pad(x, amounts), b.reshape(fill, ()))


@handles("Resize", "Upsample")
def resize(
    b: OnnxBuilder,
    x: Value,
    first: Value | None = None,
    scales: Value | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """The second input is the region of interest, or before opset 11 the scales."""
    require(mode in ("nearest", "linear", "bilinear", "cubic"), f"unknown mode {mode!r}")
    require(nearest_mode in (None, *_NEAREST), f"unknown nearest_mode {nearest_mode!r}")
    blends_integers = mode != "nearest" and not is_float(x.dtype)
    is_plain = mode != "cubic" and not antialias and x.dtype != bool
    require(is_plain or not blends_integers, "integers are interpolated only linearly, unfiltered")
    axes = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    scales = first if b.opset < 11 and first is not None else scales
    targets = _targets(b, [x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    with concerning("the region of interest"):
        region = b.known(first) if crops and first is not None else np.repeat([0, 1], len(axes))
    require(region.size == 2 * len(axes), "the region must have two ends for each axis")
    y = b.cast(x, promote_types(x.dtype, np.float32)) if blends_integers else x
    is_outside = b.constant(False)
    for axis, (scale, count), ends in zip(axes, targets, region.reshape(2, -1).T, strict=True):
        extent = x.shape[axis]
        is_kept = provably(count == extent) and scale.constant in (None, 1)
        if is_kept and tuple(ends) == (0, 1):
            continue
        places = _places(b, coordinate_transformation_mode, extent, scale, count, ends)
        if mode == "nearest":
            if nearest_mode:
                cells = _NEAREST[nearest_mode](b, places)
            else:
                cells = b.select(scale < 1, b.ceil(places), b.floor(places))
            y = c.take_nearest(b, y, axis, cells)
        else:
            y = c.interpolate(
                b,
                y,
                axis,
                places,
                cubic=mode == "cubic",
                sharpness=cubic_coeff_a,
                blur=max(1 / _factor(scale, extent, count), 1) if antialias else 1,
                repeats_edge=not exclude_outside,
            )
        is_outside |= b.along((places < 0) | (places > extent - 1), axis, x.rank)
    y = b.select(is_outside, extrapolation_value, y) if crops else y
    # Truncating, as ONNX Runtime does, must not take a step from what rounding left just short.
    return b.cast(y * (1 + 8 * np.finfo(y.dtype).eps), x.dtype) if blends_integers else y


def _factor(scale: Value, *sizes: int) -> float:
    """For a choice that needs the scale itself, which comes from the sizes."""
    return refuse(*sizes) if scale.constant is None else float(scale.constant)


def _snapped(b: Builder, places: Value) -> Value:
    """As in ONNX Runtime, a place that misses a tie by a rounding error is that tie."""
    ties = b.floor(places) + 0.5
    return b.select(b.abs(places - ties) <= 1e-6, ties, places)


def _targets(
    b: Builder, extents: Ints, scales: Value | None, sizes: Ints | None, policy: str
) -> list[tuple[Value, int]]:
    """The float32 scale and the length of each axis."""
    require(policy in ("stretch", "not_larger", "not_smaller"), f"unknown policy {policy!r}")
    if not sizes:
        if scales is None or scales.shape != (len(extents),):
            raise NetkilnError(f"expected a scale or a size for each axis of {extents}")
        return list(map(partial(_scaled, b), _elements(b, b.cast(scales, np.float32)), extents))
    require(len(sizes) == len(extents), problem := f"cannot resize axes of {extents} to {sizes}")
    pairs, single = list(zip(sizes, extents, strict=True)), partial(b.constant, dtype=np.float32)
    for size, extent in pairs:
        if not provably(size == extent):
            require_all([size > 0, extent > 0], problem)
    ratios = [single(size) / single(extent) for size, extent in pairs]
    if policy == "stretch":
        return list(zip(ratios, sizes, strict=True))
    scale = (min if policy == "not_larger" else max)(_factor(r, *sizes, *extents) for r in ratios)
    return [(single(scale), int(scale * extent + 0.5)) for extent in extents]


def _elements(b: Builder, vector: Value) -> list[Value]:
    """Exporters join the computed scales of an image to the known ones of the other axes."""
    if isinstance(op := vector.producer, ops.Concat):
        return _elements(b, op.lhs) + _elements(b, op.rhs)
    return [c.pick(b, vector, 0, at) for at in range(vector.size)]


def _scaled(b: Builder, scale: Value, extent: int) -> tuple[Value, int]:
    if (known := b.computed(scale)) is None:
        scale = b.check(scale, (scale > 0) & (scale < math.inf), "a scale is not positive")
        return scale, measured(b, b.cast(scale * extent, np.int64))
    if known == 1:
        return b.constant(known), extent
    require_all([0 < known < math.inf, extent > 0], f"cannot resize an axis of {extent} by {known}")
    return b.constant(known), c.scaled_extent(extent, float(known), np.float32)


def _places(b: Builder, mode: str, extent: int, scale: Value, count: int, ends: Array) -> Value:
    """Where in the input each result lies. Float32, as in ONNX Runtime, decides the nearest."""
    cells, start, end = b.cast(b.iota(count), np.float32), float(ends[0]), float(ends[1])
    centers, last = (cells + 0.5) / scale, b.constant(extent - 1, np.float32)
    are_several = b.constant(count, np.float32) > 1
    match mode:
        case "half_pixel":
            return centers - 0.5
        case "pytorch_half_pixel":
            return b.select(are_several, centers - 0.5, cells)
        case "half_pixel_symmetric":
            return (last + 1) / 2 * (1 - count / (scale * extent)) + centers - 0.5
        case "tf_half_pixel_for_nn":
            return centers
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * last / maximum(count - 1, 1)
        case "tf_crop_and_resize":
            spread = start * last + cells * (end - start) * last / maximum(count - 1, 1)
            return b.select(are_several, spread, cells + (start + end) * last / 2)
    raise NetkilnError(f"unknown coordinate_transformation_mode {mode!r}")
