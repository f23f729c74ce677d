"""Padding and resizing."""

from collections.abc import Callable, Sequence

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import Array, NetkilnError, is_float, require

_PAD_MODES: dict[str, c.PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(_snapped(places) - 0.5),
    "round_prefer_ceil": lambda places: np.floor(_snapped(places) + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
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
    amounts = np.zeros((x.rank, 2), np.int64)
    amounts[axes] = np.reshape(pads, (2, -1)).T
    added, removed = amounts.clip(0).tolist(), (-amounts).clip(0).tolist()
    if mode == "constant":
        return _cropped(b, _surrounded(b, x, added, value), removed)
    x = _cropped(b, x, removed)
    for axis, (before, after) in enumerate(added):
        x = c.pad_or_crop(b, x, axis, before, after, _PAD_MODES[mode]) if before or after else x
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
    first: Array | None = None,
    scales: Array | None = None,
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
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = first if crops and first is not None else np.repeat([0, 1], len(axes))
    require(region.size == 2 * len(axes), "the region must have two ends for each axis")
    y = b.cast(x, np.promote_types(x.dtype, np.float32)) if blends_integers else x
    is_outside = np.zeros((1,) * x.rank, bool)
    for axis, (scale, count), ends in zip(axes, targets, region.reshape(2, -1).T, strict=True):
        extent = x.shape[axis]
        if (scale, count, *ends) == (1, extent, 0, 1):
            continue
        places = _places(coordinate_transformation_mode, extent, scale, count, ends)
        if mode == "nearest":
            rounding = _NEAREST[nearest_mode or ("ceil" if scale < 1 else "floor")]
            y = b.gather(y, rounding(places).clip(0, extent - 1), axis)
        else:
            y = c.interpolate(
                b,
                y,
                axis,
                places.astype(np.float64),
                cubic=mode == "cubic",
                sharpness=cubic_coeff_a,
                blur=max(1 / scale, 1) if antialias else 1,
                repeats_edge=not exclude_outside,
            )
        beyond = (places < 0) | (places > extent - 1)
        is_outside = is_outside | beyond.reshape(with_size((1,) * x.rank, axis, count))
    y = b.select(b.constant(is_outside), extrapolation_value, y) if crops else y
    # Truncating, as ONNX Runtime does, must not take a step from what rounding left just short.
    return b.cast(y * (1 + 8 * np.finfo(y.dtype).eps), x.dtype) if blends_integers else y


def _snapped(places: Array) -> Array:
    """As in ONNX Runtime, a place that misses a tie by a rounding error is that tie."""
    ties = np.floor(places) + 0.5
    return np.where(np.abs(places - ties) <= 1e-6, ties, places)


def _targets(
    extents: Ints, scales: Array | None, sizes: Ints | None, policy: str
) -> list[tuple[float, int]]:
    """The scale and the length of each axis."""
    require(policy in ("stretch", "not_larger", "not_smaller"), f"unknown policy {policy!r}")
    given = np.array(sizes or ([] if scales is None else scales), np.float32)
    fits = given.shape == (len(extents),) and (given > 0).all() and np.isfinite(given).all()
    require(fits and all(extents), f"cannot resize axes of {extents} by {given.tolist()}")
    lengths = np.array(extents, np.float32)
    if not sizes:
        return list(zip(given.tolist(), (given * lengths).astype(int).tolist(), strict=True))
    ratios = (given / lengths).tolist()
    if policy == "stretch":
        return list(zip(ratios, sizes, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(scale, int(scale * extent + 0.5)) for extent in extents]


def _places(mode: str, extent: int, scale: float, count: int, ends: Array) -> Array:
    """Where in the input each result lies. Float32, as in ONNX Runtime, decides the nearest."""
    cells, start, end = c.counting(count, np.float32), float(ends[0]), float(ends[1])
    centers = (cells + 0.5) / scale
    match mode:
        case "half_pixel" | "pytorch_half_pixel":
            return centers - 0.5 if count > 1 or mode == "half_pixel" else cells
        case "half_pixel_symmetric":
            return extent / 2 * (1 - count / np.float32(scale * extent)) + centers - 0.5
        case "tf_half_pixel_for_nn":
            return centers
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return np.asarray(cells * (extent - 1) / max(count - 1, 1))
        case "tf_crop_and_resize" if count > 1:
            return start * (extent - 1) + cells * (end - start) * (extent - 1) / (count - 1)
        case "tf_crop_and_resize":
            return cells + (start + end) * (extent - 1) / 2
    raise NetkilnError(f"unknown coordinate_transformation_mode {mode!r}")
