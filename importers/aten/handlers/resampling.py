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
from netkiln.support import is_float, require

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
            x = b.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
            before, after = max(before, 0), max(after, 0)
        if before or after:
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
    size = [size] * (x.rank - 2) if isinstance(size, int) else size
    scales: Sequence[float | None] = scale if isinstance(scale, list) else [scale] * (x.rank - 2)
    if recomputes_scale or mode == "area":
        size, scales = _sizes(x, size, scales), [None] * len(scales)
        if mode == "area":
            return c.adaptive_pool(b, "mean", x, tuple(size))
    return _resized(b, x, size, scales, mode, bool(aligns_corners), antialias)


def _sizes(x: Value, size: Ints | None, scales: Sequence[float | None]) -> Ints:
    sizes = size or [int(n * (s or 0)) for n, s in zip(x.shape[2:], scales, strict=False)]
    fits = len(sizes) == len(scales) == x.rank - 2 > 0 and min(*sizes, *x.shape[2:]) > 0
    require(fits, f"cannot resize {x} to {sizes}")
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
    is_small_image = len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE
    for axis, (count, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        extent, cells = x.shape[axis], c.counting(count, real)
        step = real(1 / scale if scale else extent / count)
        if is_nearest:
            if mode == "nearest" and is_small_image and count in (extent, 2 * extent):
                step = real(extent / count)
            nearest = (cells + 0.5 * (mode != "nearest")) * step
            x = b.gather(x, nearest.astype(int).clip(0, extent - 1), axis)
        elif count != extent or (mode == "bicubic" and not antialias):
            if aligns_corners:
                step = real((extent - 1) / (count - 1) if count > 1 else 0)
            places = (
                cells * step if aligns_corners and not antialias else (cells + 0.5) * step - 0.5
            )
            kernel: dict[str, Any] = {"cubic": mode == "bicubic"}
            if antialias:
                kernel |= {"sharpness": -0.5, "blur": max(float(step), 1), "repeats_edge": False}
            x = c.interpolate(b, x, axis, places.astype(np.float64), **kernel)
    return x
