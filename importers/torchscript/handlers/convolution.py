"""Convolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln._errors import require
from netkiln._specs import Shape
from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first, spatial_axes
from netkiln.importers.torchscript.arguments import Ints
from netkiln.importers.torchscript.registry import handles


def per_axis(values: int | Ints, rank: int) -> tuple[int, ...]:
    """One value serves every axis."""
    listed = [values] if isinstance(values, int) else values
    require(len(listed) in (1, rank), f"expected 1 or {rank} values, not {values}")
    return tuple(listed * (rank // len(listed)))


def on_batch(b: Builder, x: Value, spatial_rank: int, layer: Callable[[Value], Value]) -> Value:
    """PyTorch's image layers also take a single image."""
    fits = spatial_rank > 0 and x.rank - spatial_rank in (1, 2)
    require(fits, f"expected images with {spatial_rank} spatial axes, not {x}")
    y = layer(b.with_rank(x, spatial_rank + 2))
    return b.reshape(y, y.shape[-x.rank :])


@handles("_convolution convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: int | Ints,
    padding: int | Ints | str,
    dilations: int | Ints,
    is_transposed: bool,
    extra: int | Ints,
    groups: int,
    *_: bool,
) -> Value:
    rank = weight.rank - 2

    def layer(images: Value) -> Value:
        window = _window(
            weight.shape[2:], per_axis(strides, rank), per_axis(dilations, rank), padding
        )
        common: dict[str, Any] = {
            "window": window,
            "layout": channels_first(rank),
            "groups": groups,
        }
        if is_transposed:
            order, more = f"IO{spatial_axes(rank)}", per_axis(extra, rank)
            y = b.emit(ops.ConvTranspose(images, weight, filter_layout=order, extra=more, **common))
        else:
            y = b.emit(ops.Conv(images, weight, filter_layout=f"OI{spatial_axes(rank)}", **common))
        return y if bias is None else y + b.along(bias, 1, y.rank)

    return on_batch(b, x, rank, layer)


def _window(size: Shape, strides: Shape, dilations: Shape, padding: int | Ints | str) -> Window:
    if not isinstance(padding, str):
        return Window(size, strides, dilations, *[per_axis(padding, len(size))] * 2)
    require(padding in ("same", "valid"), f"unknown padding {padding!r}")
    totals = [
        (axis.span - 1) * (padding == "same") for axis in Window(size, strides, dilations).axes
    ]
    before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    return Window(size, strides, dilations, before, after)


@handles("conv1d conv2d conv3d _convolution_mode")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: int | Ints = 1,
    padding: int | Ints | str = 0,
    dilations: int | Ints = 1,
    groups: int = 1,
) -> Value:
    return convolution(b, x, weight, bias, strides, padding, dilations, False, 0, groups)


@handles("im2col")
def image_to_columns(
    b: Builder, x: Value, size: Ints, dilations: Ints, padding: Ints, strides: Ints
) -> Value:
    require(x.rank in (3, 4), f"expected images with 2 spatial axes, not {x}")
    window = _window(per_axis(size, 2), per_axis(strides, 2), per_axis(dilations, 2), padding)
    padded = b.pad(x, [(0, 0)] * (x.rank - 2) + window.padding[1:3])
    positions = window.output_shape(x.shape[-2:])
    cells = np.arange(math.prod(padded.shape[-2:])).reshape(1, *padded.shape[-2:])
    taps = np.stack([cells[part].ravel() for _, part in window.taps(positions)])
    columns = b.gather(b.reshape(padded, (*x.shape[:-2], cells.size)), taps, -1)
    return b.reshape(columns, (*x.shape[:-3], x.shape[-3] * len(taps), math.prod(positions)))


@handles("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: int | Ints = 1,
    padding: int | Ints = 0,
    extra: int | Ints = 0,
    groups: int = 1,
    dilations: int | Ints = 1,
) -> Value:
    return convolution(b, x, weight, bias, strides, padding, dilations, True, extra, groups)
