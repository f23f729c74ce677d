"""Padding and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints, Known
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.pooling import in_ranks, spatial_rank
from netkiln.importers.aten.images import PAD_MODES
from netkiln.importers.aten.registry import handles
from netkiln.support import is_float, maximum, minimum, possibly, provably, require, require_all
from netkiln.support.sizes import Expression, indicator, refuse

_PAD_MODES: dict[str, c.PadMode] = {"constant": "constant", **PAD_MODES}
_MODES = "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"
# Up to this height plus width, PyTorch ignores a scale that keeps or doubles a size.
_SMALL_IMAGE = 128
_UPSAMPLING = {
    **dict.fromkeys(in_ranks("upsample_nearest{}d").split(), "nearest"),
    **dict.fromkeys(in_ranks("_upsample_nearest_exact{}d").split(), "nearest-exact"),
    **dict.fromkeys(("upsample_linear1d", "upsample_trilinear3d"), "linear"),
    **dict.fromkeys(("upsample_bilinear2d", "_upsample_bilinear2d_aa"), "linear"),
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), "bicubic"),
}


@handles("pad")
def pad(
    b: Builder, x: Value, amounts: Ints, mode: str = "constant", fill: Known | None = None
) -> Value:
    """The amounts start with the last axis."""
    require(mode in _PAD_MODES, f"unknown padding mode {mode!r}")
    require(len(amounts) % 2 == 0 and len(amounts) <= 2 * x.rank, f"cannot pad {x} by {amounts}")
    fill = np.array(fill or 0).astype(x.dtype).item()
    for at, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - at
        if mode == "circular":  # it alone crops first
            x = b.slice(x, axis, maximum(-before, 0), x.shape[axis] + minimum(after, 0))
            before, after = maximum(before, 0), maximum(after, 0)
        if possibly(before != 0) or possibly(after != 0):
            x = c.pad_or_crop(b, x, axis, before, after, _PAD_MODES[mode], fill)
    return x


@handles("constant_pad_nd")
def constant_pad(b: Builder, x: Value, amounts: Ints, fill: Known = 0) -> Value:
    return pad(b, x, amounts, "constant", fill)


@handles(in_ranks("reflection_pad{}d", "replication_pad{}d"))
def mirrored_pad(b: AtenBuilder, x: Value, amounts: Ints) -> Value:
    return pad(b, x, amounts, "reflect" if b.operator.startswith("reflect") else "replicate")


@handles(" ".join(_UPSAMPLING))
def upsample(
    b: AtenBuilder, x: Value, size: Ints | None, *rest: bool | float | list[float] | None
) -> Value:
    """`align_corners` comes next, if the mode has it, then the scales as a list or one by one."""
    aligns = any(item is True for item in rest)
    listed = [item for item in rest if not isinstance(item, bool)]
    scales = [s for item in listed for s in (item if isinstance(item, list) else [item])]
    scales += [None] * (spatial_rank(b) - len(scales))
    return _resized(b, x, size, scales, _UPSAMPLING[b.operator], aligns, b.operator.endswith("aa"))


@handles("__interpolate")
def interpolate(
    b: Builder,
    x: Value,
    size: int | Ints | None,
    scale: float | list[float] | None,
    mode: str,
    aligns_corners: bool | None,
    recomputes_scale: bool | None = None,
    antialias: bool = False,
) -> Value:
    require(mode in _MODES, f"unknown mode {mode!r}")
    size = [size] * (x.rank - 2) if isinstance(size, int | Expression) else size
    scales: Sequence[float | None] = scale if isinstance(scale, list) else [scale] * (x.rank - 2)
    if recomputes_scale or mode == "area":
        size, scales = _sizes(x, size, scales), [None] * len(scales)
        if mode == "area":
            return c.adaptive_pool(b, "mean", x, tuple(size))
    return _resized(b, x, size, scales, mode, bool(aligns_corners), antialias)


def _sizes(x: Value, size: Ints | None, scales: Sequence[float | None]) -> Ints:
    scaled = zip(x.shape[2:], scales, strict=False)
    sizes = size or [c.scaled_extent(n, scale or 0, np.float64) for n, scale in scaled]
    message = f"cannot resize {x} to {sizes}"
    require(len(sizes) == len(scales) == x.rank - 2 > 0, message)
    require_all((n > 0 for n in (*sizes, *x.shape[2:])), message)
    return sizes


def _resized(
    b: Builder,
    x: Value,
    size: Ints | None,
    scales: Sequence[float | None],
    mode: str,
    aligns_corners: bool,
    antialias: bool,
) -> Value:
    """Positions are computed in the type that PyTorch uses, since that decides the nearest."""
    is_nearest, sizes = mode.startswith("nearest"), _sizes(x, size, scales)
    require(is_nearest or is_float(x.dtype), f"only floats can be interpolated, not {x}")
    real: Any = np.float64 if x.dtype == np.float64 and not is_nearest else np.float32
    is_small_image = indicator(len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE)

    def ratio(dividend: int, divisor: int) -> Value:
        return b.constant(dividend, real) / divisor

    for axis, (count, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        extent, cells = x.shape[axis], b.cast(b.iota(count), real)
        step = b.constant(1 / scale, real) if scale else ratio(extent, count)
        if is_nearest:
            is_plain = maximum(indicator(count == extent), indicator(count == 2 * extent))
            ignores_scale = b.constant((mode == "nearest") * is_small_image * is_plain, bool)
            step = b.select(ignores_scale, ratio(extent, count), step)
            x = c.take_nearest(b, x, axis, b.floor((cells + 0.5 * (mode != "nearest")) * step))
            continue
        if aligns_corners:
            step = ratio((extent - 1) * indicator(count > 1), maximum(count - 1, 1))
        places = cells * step if aligns_corners and not antialias else (cells + 0.5) * step - 0.5
        kernel: dict[str, Any] = {"cubic": mode == "bicubic"}
        if antialias:
            blur = refuse(extent, count) if step.constant is None else max(float(step.constant), 1)
            kernel |= {"sharpness": -0.5, "blur": blur, "repeats_edge": False}
        is_kept = (mode != "bicubic" or antialias) and count == extent
        if not provably(is_kept):
            places = b.select(b.constant(indicator(is_kept), bool), cells, places)
            x = c.interpolate(b, x, axis, places, **kernel)
    return x
