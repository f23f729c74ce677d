"""Convolution."""

import math
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first, spatial_axes
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.images import on_batch, padded, per_axis
from netkiln.importers.aten.registry import handles
from netkiln.support import require
from netkiln.support.limits import check_computed, unrolled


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
        window = Window(weight.shape[2:], per_axis(strides, rank), per_axis(dilations, rank))
        common: dict[str, Any] = {
            "window": padded(window, padding),
            "layout": channels_first(rank),
            "groups": groups,
        }
        if is_transposed:
            order, more = f"IO{spatial_axes(rank)}", per_axis(extra, rank)
            y = b.emit(ops.ConvTranspose(images, weight, filter_layout=order, extra=more, **common))
        else:
            y = b.emit(ops.Conv(images, weight, filter_layout=f"OI{spatial_axes(rank)}", **common))
        return c.with_bias(b, y, bias)

    return on_batch(b, x, rank, layer)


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
    window = padded(Window(*(per_axis(x, 2) for x in (size, strides, dilations))), padding)
    images = b.pad(x, [(0, 0)] * (x.rank - 2) + window.padding[1:3])
    positions = window.output_shape(x.shape[-2:])
    check_computed(*positions, len(unrolled(math.prod(window.size))))
    cells = c.counting(math.prod(images.shape[-2:])).reshape(1, *images.shape[-2:])
    taps = np.stack([cells[part].ravel() for _, part in window.taps(positions)])
    columns = b.gather(b.reshape(images, (*x.shape[:-2], cells.size)), taps, -1)
    return b.reshape(columns, (*x.shape[:-3], x.shape[-3] * len(taps), math.prod(positions)))


@handles("col2im")
def columns_to_image(
    b: Builder, x: Value, image: Ints, size: Ints, dilations: Ints, padding: Ints, strides: Ints
) -> Value:
    window = padded(Window(*(per_axis(x, 2) for x in (size, strides, dilations))), padding)
    images = c.columns_to_image(b, b.with_rank(x, 3), window, per_axis(image, 2))
    return b.reshape(images, images.shape[-x.rank - 1 :])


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
