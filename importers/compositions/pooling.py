"""Pools over channels-first tensors, as PyTorch and ONNX define them."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first
from netkiln.dialect.ops.checks import is_one
from netkiln.dialect.window import WindowAxis
from netkiln.importers.compositions.indexing import counting, gather_elements
from netkiln.importers.compositions.precision import widening_halves
from netkiln.importers.compositions.statistics import mean
from netkiln.support import Shape, is_fixed, provably, require, require_all
from netkiln.support.limits import check_computed, unrolled
from netkiln.support.sizes import indicator


def ceil_mode_overhang(window: Window, image: Shape) -> Shape:
    """How far a last, partial window reaches beyond the padding. It must start before that."""

    def overhang(axis: WindowAxis, extent: int) -> int:
        short = -(axis.before + extent + axis.after - axis.span) % axis.stride
        return short * indicator(axis.positions(extent) * axis.stride < axis.before + extent)

    require(len(image) == window.rank, f"a window of {window.size} does not suit images of {image}")
    return tuple(map(overhang, window.axes, image))


def max_pool(b: Builder, x: Value, window: Window, *, ceil_mode: bool) -> Value:
    return _pool(b, "max", x, _whole(window, x, ceil_mode))


def max_pool_positions(b: Builder, x: Value, window: Window, *, ceil_mode: bool) -> Value:
    """The row-major int64 position of each window's first maximum in its image."""
    window, image = _whole(window, x, ceil_mode), x.shape[2:]
    positions, pixels = window.output_shape(image), math.prod(image)
    check_computed(*positions, len(unrolled(math.prod(window.size))))
    numbered = counting(pixels).reshape(1, *image, 1)
    padded = np.pad(numbered, window.padding, constant_values=pixels)
    cells = np.stack([padded[visited].ravel() for _, visited in window.taps(positions)], -1)
    cells = np.where(cells < pixels, cells, cells.min(-1, keepdims=True))
    candidates = b.gather(b.reshape(x, (*x.shape[:2], pixels)), cells, 2)
    best = b.emit(ops.TopK(candidates, 3, 1))
    chosen = gather_elements(b, b.broadcast(b.constant(cells), candidates.shape), best, 3)
    return b.reshape(chosen, x.shape[:2] + positions)


@widening_halves
def mean_pool(
    b: Builder,
    x: Value,
    window: Window,
    *,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    """What `ceil_mode` adds to the padding never counts."""
    require(divisor != 0, "divisor_override cannot be 0")
    whole = _whole(window, x, ceil_mode)
    if divisor is None and not (counts_padding and window.is_padded):
        return _pool(b, "mean", x, whole)
    sums = _pool(b, "sum", x, whole)
    if divisor is not None or whole is window:
        return sums / (divisor or math.prod(window.size))
    padded = tuple(a.before + n + a.after for n, a in zip(x.shape[2:], window.axes, strict=True))
    overhanging = replace(window.unpadded(), after=ceil_mode_overhang(window, x.shape[2:]))
    return sums / b.cells_inside(overhanging, padded, x.dtype)


def adaptive_pool(b: Builder, kind: Literal["max", "mean"], x: Value, image: Shape) -> Value:
    """The bins cover the image evenly, and so may overlap."""
    require_all(
        [len(image) == x.rank - 2 > 0, *(n > 0 for n in (*x.shape[2:], *image))],
        f"cannot pool {x} to {image}",
    )
    pairs = list(zip(x.shape[2:], image, strict=True))
    if all(
        provably(extent % bins == 0) and (is_fixed(*x.shape[2:]) or is_one(bins))
        for extent, bins in pairs
    ):
        size = tuple(extent // bins for extent, bins in pairs)
        return _pool(b, kind, x, Window(size, tuple(n if is_fixed(n) else 1 for n in size)))
    for axis, (extent, bins) in enumerate(pairs, 2):
        ends = [(at * extent // bins, -(-(at + 1) * extent // bins)) for at in unrolled(bins)]
        parts = (b.slice(x, axis, *cells) for cells in ends)
        pooled = (
            mean(b, p, [axis]) if kind == "mean" else b.reduce(kind, p, [axis]) for p in parts
        )
        x = b.concat(list(pooled), axis)
    return x


def _whole(window: Window, x: Value, ceil_mode: bool) -> Window:
    overhang = ceil_mode_overhang(window, x.shape[2:]) if ceil_mode else ()
    if all(provably(more == 0) for more in overhang):
        return window
    pairs = zip(window.axes, overhang, strict=True)
    return replace(window, after=tuple(axis.after + more for axis, more in pairs))


def _pool(b: Builder, kind: Literal["max", "sum", "mean"], x: Value, window: Window) -> Value:
    return b.emit(ops.Pool(x, kind, window=window, layout=channels_first(window.rank)))
