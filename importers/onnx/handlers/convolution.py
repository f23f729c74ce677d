"""Convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.layout import channels_first, spatial_axes
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import maximum, minimum, require


def window_over(
    x: Value,
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
) -> Window:
    """The keywords are attributes that every windowed operator has."""
    require(
        auto_pad in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
        f"unknown auto_pad {auto_pad!r}",
    )
    rank = len(kernel_shape)
    require(x.rank == rank + 2 > 2, f"a window of {list(kernel_shape)} does not suit {x}")
    window = Window(tuple(kernel_shape), tuple(strides or ()), tuple(dilations or ()))
    if not auto_pad.startswith("SAME"):
        explicit = tuple(pads or ()) if auto_pad != "VALID" else ()
        return replace(window, before=explicit[:rank], after=explicit[rank:])
    return _padded(window, [maximum(n, 0) for n in _shortfalls(window, x)], auto_pad)


def _shortfalls(window: Window, x: Value) -> Ints:
    """How far the last of one window for each stride reaches beyond the image."""
    pairs = zip(window.axes, x.shape[2:], strict=True)
    return [axis.same_padding(n) for axis, n in pairs]


def _padded(window: Window, totals: Sequence[int], auto_pad: str) -> Window:
    less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return replace(window, before=before, after=after)


def geometry(
    x: Value, weight: Value, *, group: int = 1, kernel_shape: Ints | None = None, **sliding: Any
) -> dict[str, Any]:
    """The fields of a convolution."""
    window = window_over(x, kernel_shape or weight.shape[2:], **sliding)
    layouts = {
        "layout": channels_first(window.rank),
        "filter_layout": f"OI{spatial_axes(window.rank)}",
    }
    return {"window": window, "groups": group, **layouts}


@handles("Conv")
def conv(
    b: Builder, x: Value, weight: Value, bias: Value | None = None, **attributes: Any
) -> Value:
    return c.with_bias(b, b.emit(ops.Conv(x, weight, **geometry(x, weight, **attributes))), bias)


@handles("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **attributes: Any,
) -> Value:
    """A result that is asked to be larger than the filter reaches gets zeros at its end."""
    fields = geometry(x, weight, auto_pad=auto_pad, **attributes)
    window: Window = fields["window"]
    extra = output_padding or [0] * window.rank
    require(len(extra) == window.rank, f"expected {window.rank} values of output_padding")
    if output_shape or auto_pad.startswith("SAME"):
        pairs = list(zip(window.axes, x.shape[2:], strict=True))
        wanted = (output_shape or [n * axis.stride for axis, n in pairs])[-window.rank :]
        require(len(wanted) == window.rank, f"expected {window.rank} values of output_shape")
        reach = ((n - 1) * axis.stride + axis.span for axis, n in pairs)
        excess = [n + more - size for n, more, size in zip(reach, extra, wanted, strict=True)]
        window = _padded(window, [maximum(n, 0) for n in excess], auto_pad)
        extra = [more - minimum(n, 0) for more, n in zip(extra, excess, strict=True)]
    fields |= {"window": window, "filter_layout": f"IO{spatial_axes(window.rank)}"}
    y = b.emit(ops.ConvTranspose(x, weight, extra=tuple(extra), **fields))
    return c.with_bias(b, y, bias)


@handles("MaxPool")
def max_pool(
    b: OnnxBuilder, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **sliding: Any
) -> tuple[Value, ...]:
    """The positions count through the whole tensor."""
    window, rounds_up = _pooling(x, ceil_mode, **sliding)
    y = c.max_pool(b, x, window, ceil_mode=rounds_up)
    if b.result_count == 1:
        return (y,)
    places, image = c.max_pool_positions(b, x, window, ceil_mode=rounds_up), x.shape[2:]
    if storage_order:
        places = b.gather(
            b.constant(np.arange(math.prod(image)).reshape(image, order="F").ravel()), places
        )
    firsts = b.reshape(b.iota(math.prod(x.shape[:2])), x.shape[:2] + (1,) * len(image))
    return y, places + firsts * math.prod(image)


@handles("AveragePool")
def average_pool(
    b: Builder, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Value:
    window, rounds_up = _pooling(x, ceil_mode, **sliding)
    is_disputed = rounds_up and count_include_pad and window.dilations
    for overhang in c.ceil_mode_overhang(window, x.shape[2:]) if is_disputed else ():
        require(
            overhang == 0,
            "ONNX's tests and ONNX Runtime disagree on the divisor of a dilated window that "
            "reaches beyond the padding; turn ceil_mode or count_include_pad off",
        )
    return c.mean_pool(b, x, window, ceil_mode=rounds_up, counts_padding=bool(count_include_pad))


@handles("LpPool", "GlobalLpPool")
def lp_pool(b: Builder, x: Value, *, p: int, ceil_mode: int = 0, **sliding: Any) -> Value:
    require(p > 0, "p must be positive")
    powers = c.power(b, b.abs(x), b.constant(p, x.dtype))
    if sliding:
        window, rounds_up = _pooling(x, ceil_mode, **sliding)
        sums = c.mean_pool(b, powers, window, ceil_mode=rounds_up, counts_padding=True, divisor=1)
    else:
        sums = b.reduce("sum", powers, range(2, x.rank))
    return c.power(b, sums, b.constant(1 / p, x.dtype))


def _pooling(x: Value, ceil_mode: int, auto_pad: str = "", **sliding: Any) -> tuple[Window, bool]:
    """The window, and whether it rounds up. Automatic padding has one shape in either mode."""
    window = window_over(x, auto_pad=auto_pad, **sliding)
    for shortfall in _shortfalls(window, x) if auto_pad.startswith("SAME") else ():
        require(
            shortfall > -2,
            "its strides make the SAME padding negative, and runtimes disagree on where the "
            "windows then start; give explicit pads",
        )
    return window, bool(ceil_mode) and auto_pad in ("", "NOTSET")


@handles("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: OnnxBuilder, x: Value) -> Value:
    kind: Literal["max", "mean"] = "max" if b.operator == "GlobalMaxPool" else "mean"
    return c.adaptive_pool(b, kind, x, (1,) * (x.rank - 2))
