"""Convolution and its reverse."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.layout import channels_first, spatial_axes
from netkiln.importers import compositions as c
from netkiln.importers.nnef import windows
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import operation
from netkiln.importers.nnef.windows import DENSE, Axes, Border, Sliding
from netkiln.support import Shape, is_float, require

_MOST_SPATIAL_AXES = 3  # of kiln's windows


@operation
def conv(
    b: NnefBuilder,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    sliding: Sliding = DENSE,
    groups: int = 1,
) -> Value:
    """No groups means one per input channel."""
    input, filter = _operands(b, input, filter, bias)
    axes = windows.window_axes(input.shape[2:], filter.shape[2:], sliding)
    result = _convolve(b, input, filter, axes, sliding.border, groups or input.shape[1])
    return _biased(b, result, bias)


@operation
def deconv(
    b: NnefBuilder,
    input: Value,
    filter: Value,
    bias: Value | None = None,
    sliding: Sliding = DENSE,
    output_shape: Ints = (),
    groups: int = 1,
) -> Value:
    input, filter = _operands(b, input, filter, bias)
    is_whole = len(output_shape) == input.rank  # tract lists only the spatial axes
    groups = groups or (output_shape[1] if is_whole else input.shape[1])
    if b.is_tract:
        filter = _from_tract_filter(b, filter, groups)
    wanted = output_shape[2:] if is_whole else output_shape
    axes, image = windows.reverse_axes(input.shape[2:], filter.shape[2:], sliding, wanted)
    result = _spread(b, input, filter, axes, sliding.border, groups, image)
    require(
        not is_whole or output_shape[1] == result.shape[1],
        f"output_shape is {output_shape}, but the filter gives {result.shape[1]} channels",
    )
    return _biased(b, result, bias)


@operation
def separable_conv(
    b: NnefBuilder,
    input: Value,
    plane_filter: Value,
    point_filter: Value,
    bias: Value | None = None,
    sliding: Sliding = DENSE,
    groups: int = 1,
) -> Value:
    planes = conv(b, input, plane_filter, None, sliding, groups=0)
    return conv(b, planes, point_filter, bias, groups=groups)


@operation
def separable_deconv(
    b: NnefBuilder,
    input: Value,
    plane_filter: Value,
    point_filter: Value,
    bias: Value | None = None,
    sliding: Sliding = DENSE,
    output_shape: Ints = (),
    groups: int = 1,
) -> Value:
    planes = deconv(b, input, point_filter, groups=groups)
    return deconv(b, planes, plane_filter, bias, sliding, output_shape, 0)


def _operands(b: NnefBuilder, input: Value, filter: Value, bias: Value | None) -> list[Value]:
    require(input.rank == filter.rank >= 2, f"the filter {filter} does not fit the input {input}")
    if b.is_tract and isinstance(input.producer, ops.Dequantize):
        is_raw = bias is not None and not is_float(bias.dtype) and np.any(bias.constant)
        require(
            b.result_is_quantized and not is_raw,
            "in tract this would use raw integer sums; list the bias and the result in graph.quant",
        )
    return b.unified(input, filter)


def _biased(b: NnefBuilder, x: Value, bias: Value | None) -> Value:
    """Exporters shape a bias in many ways."""
    if bias is None or (bias.size == 1 and bias.constant == 0):
        return x
    fits = bias.size == 1 or bias.size == x.shape[1] == max(bias.shape)
    require(fits, f"the bias must have {x.shape[1]} values, but is {bias}")
    x, bias = b.unified(x, bias)
    return c.with_bias(b, x, bias)


def _from_tract_filter(b: NnefBuilder, filter: Value, groups: int) -> Value:
    """From [output, input of a group, ...] to [input, output of a group, ...]."""
    outputs, inputs, *size = filter.shape
    require(groups > 0 and outputs % groups == 0, f"{filter} does not form {groups} groups")
    grouped = b.reshape(filter, (groups, outputs // groups, inputs, *size))
    return b.reshape(b.move_axis(grouped, 2, 1), (groups * inputs, outputs // groups, *size))


def _convolve(
    b: NnefBuilder, x: Value, filter: Value, axes: Axes, border: Border, groups: int
) -> Value:
    if not axes:
        x, filter = b.unsqueeze(x, -1), b.unsqueeze(filter, -1)
        return b.reshape(
            _convolve(b, x, filter, [windows.IDENTITY], border, groups), (x.shape[0], -1)
        )
    if len(axes) > _MOST_SPATIAL_AXES:
        x, axes = windows.with_borders(b, x, axes, border, fill=0)
        cells = windows.unfolded(b, x, 2, axes[0])
        filter = b.reshape(filter, (filter.shape[0], -1, *filter.shape[3:]))
        planes = _convolve(b, _as_images(b, cells), filter, axes[1:], border, groups)
        return _from_images(b, planes, x.shape[0])
    x, axes = windows.with_borders(b, x, axes, border)
    rank = len(axes)
    return b.emit(
        ops.Conv(
            x,
            filter,
            window=windows.as_window(axes),
            layout=channels_first(rank),
            filter_layout=f"OI{spatial_axes(rank)}",
            groups=groups,
        )
    )


def _spread(
    b: NnefBuilder, x: Value, filter: Value, axes: Axes, border: Border, groups: int, image: Shape
) -> Value:
    if not axes:
        x, filter = b.unsqueeze(x, -1), b.unsqueeze(filter, -1)
        spread = _spread(b, x, filter, [windows.IDENTITY], border, groups, (1,))
        return b.reshape(spread, (x.shape[0], -1))
    if len(axes) > _MOST_SPATIAL_AXES:
        cells = windows.gathered(b, x, 2, *windows.sources(axes[0], image[0]), border)
        filter = b.reshape(b.move_axis(filter, 2, 1), (-1, filter.shape[1], *filter.shape[3:]))
        planes = _spread(b, _as_images(b, cells), filter, axes[1:], border, groups, image[1:])
        return _from_images(b, planes, x.shape[0])
    cropping, extra = [], []
    for at, (axis, extent) in enumerate(zip(axes, image, strict=True), 2):
        # The input grows until its taps cover the result, and kiln crops what then lies outside.
        before, after = max(-(axis.before // axis.stride), 0), 0
        if border not in ("constant", "ignore"):
            before = max(before, (axis.span - 1 - axis.before) // axis.stride)
            after = max((extent - 1 + axis.before) // axis.stride + 1 - x.shape[at], 0)
        x = windows.extended(b, x, at, before, after, border)
        start = axis.before + before * axis.stride
        beyond = (x.shape[at] - 1) * axis.stride + axis.span - start - extent
        cropping.append(axis._replace(before=start, after=max(beyond, 0)))
        extra.append(max(-beyond, 0))
    return b.emit(
        ops.ConvTranspose(
            x,
            filter,
            window=windows.as_window(cropping),
            layout=channels_first(len(axes)),
            filter_layout=f"IO{spatial_axes(len(axes))}",
            groups=groups,
            extra=tuple(extra) if any(extra) else (),
        )
    )


def _as_images(b: NnefBuilder, cells: Value) -> Value:
    """Sheds a spatial axis: its positions join the batch, and its taps the channels."""
    batch, channels, positions, taps, *rest = cells.shape
    return b.reshape(b.move_axis(cells, 2, 1), (batch * positions, channels * taps, *rest))


def _from_images(b: NnefBuilder, images: Value, batch: int) -> Value:
    return b.move_axis(b.reshape(images, (batch, -1, *images.shape[1:])), 1, 2)
