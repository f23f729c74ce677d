"""Resizing, padding and repacking images."""

from collections.abc import Iterator, Sequence

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.handlers.fills import generator
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.caffe2.windows import explicit_pads
from netkiln.support import maximum, require, require_all
from netkiln.support.limits import check_computed

_NOISE_PERIOD = 491
_PAD_MODES: dict[str, c.PadMode] = {"constant": "constant", "reflect": "reflect", "edge": "edge"}


def _spatial_axes(order: str) -> tuple[int, int]:
    return order.index("H"), order.index("W")


def scales_of(node: Node) -> list[float]:
    if node.input_count == 2:
        return list(node.constant(1).ravel().tolist())
    return [node.float(f"{axis}_scale", 1) for axis in ("height", "width")]


def _scaled_axes(order: str, scales: Sequence[float]) -> Iterator[tuple[int, float]]:
    require(
        len(scales) == 2 and all(0 < s < np.inf for s in scales), "expected two positive scales"
    )
    return zip(_spatial_axes(order), scales, strict=True)


def nearest(b: Builder, x: Value, order: str, scales: Sequence[float]) -> Value:
    for axis, scale in _scaled_axes(order, scales):
        cells = b.cast(b.iota(c.scaled_extent(x.shape[axis], scale, np.float32)), np.float32)
        x = c.take_nearest(b, x, axis, b.floor(cells / scale))
    return x


@handles("ResizeNearest")
def resize_nearest(b: Builder, node: Node) -> Value:
    return nearest(b, node.input(0, rank=4), node.order, scales_of(node))


@handles("UpsampleBilinear")
def upsample_bilinear(b: Builder, node: Node) -> Value:
    """Aligns the corners."""
    x = node.input(0, rank=4)
    for axis, scale in _scaled_axes("NCHW", scales_of(node)):
        size = c.scaled_extent(x.shape[axis], scale, np.float32)
        step = b.constant(x.shape[axis] - 1, np.float32) / maximum(size - 1, 1)
        x = c.interpolate(b, x, axis, b.cast(b.iota(size), np.float32) * step)
    return x


@handles("PadImage")
def pad_image(b: Builder, node: Node) -> Value:
    """Negative padding crops."""
    x, mode = node.input(0, rank=4), node.string("mode", "constant")
    require(mode in _PAD_MODES, f"there is no mode {mode!r}")
    for axis, before, after in zip(_spatial_axes(node.order), *explicit_pads(node, 2), strict=True):
        extent = x.shape[axis]
        is_near = mode != "reflect" or max(before, after) < extent
        require(is_near, f"cannot reflect that far in {extent} pixels")
        x = c.pad_or_crop(b, x, axis, before, after, _PAD_MODES[mode], node.float("value", 0))
    return x


def _blocking(node: Node) -> tuple[int, list[tuple[int, int]]]:
    """Of the four sides' own pads, Caffe2 reads only `pad_t`."""
    require(node.order == "NCHW", "the order must be NCHW")
    pad = node.int("pad", 0)
    return node.count("block_size", 2), [(node.int("pad_t", pad), pad), (pad, pad)]


@handles("SpaceToBatch")
def space_to_batch(b: Builder, node: Node) -> Value:
    block, pads = _blocking(node)
    x = b.pad(node.input(0, rank=4), [(0, 0), (0, 0), *pads])
    batch, channels, height, width = x.shape
    require_all([height % block == 0, width % block == 0], f"blocks of {block} do not tile {x}")
    x = b.reshape(x, (batch, channels, height // block, block, width // block, block))
    x = b.transpose(x, (3, 5, 0, 1, 2, 4))
    return b.reshape(x, (batch * block**2, *x.shape[3:]))


@handles("BatchToSpace")
def batch_to_space(b: Builder, node: Node) -> Value:
    x, (block, pads) = node.input(0, rank=4), _blocking(node)
    batch, channels, height, width = x.shape
    x = b.reshape(x, (block, block, batch // block**2, channels, height, width))
    x = b.transpose(x, (2, 3, 4, 0, 5, 1))
    x = b.reshape(x, (*x.shape[:2], height * block, width * block))
    for axis, (before, after) in enumerate(pads, 2):
        x = b.slice(x, axis, before, x.shape[axis] - after)
    return x


@handles("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
def unpack_pixels(b: Builder, node: Node) -> Value:
    """Drops alpha, subtracts the mean, and adds a repeating noise that is drawn once."""
    x, mean = node.input(0, rank=4), b.reshape(node.input(1), [3])
    require(x.dtype == np.uint8 and x.shape[3] == 4, f"expected NHWC uint8 BGRA pixels, not {x}")
    pixels = b.cast(b.slice(x, 3, 0, 3), np.float32) - mean
    if deviation := node.float("noise_std", 10):
        period = node.count("noise_size", _NOISE_PERIOD)
        check_computed(max(period, pixels.size))
        noise = generator(node).standard_normal(period)
        pixels += np.resize(noise * deviation, pixels.shape[1:])
    return b.layout_transform(pixels, "NHWC", "NCHW")


@handles("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def pack_pixels(b: Builder, node: Node) -> Value:
    x, mean = node.input(0, rank=4), b.reshape(node.input(1), [3])
    require(x.shape[1] == 3, f"expected NCHW images of 3 channels, not {x}")
    pixels = b.clamp(b.layout_transform(x, "NCHW", "NHWC") + mean, 0, 255)
    return b.pad_axis(b.cast(pixels, np.uint8), 3, 0, 1, fill=255)
