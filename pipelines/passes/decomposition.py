"""Restates ops in terms of those that have kernels."""

import math
from typing import Any

import numpy as np

from netkiln._specs import Array
from netkiln.dialect import Builder, Program, Value, Window, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.ops.contractions import Spreading
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.patterns import Patterns

DECOMPOSITION: Patterns[Builder] = Patterns()


def decompose(program: Program) -> None:
    with program.editing() as builder:
        DECOMPOSITION.apply_once(program, builder)


@DECOMPOSITION.on(Spreading)
def transposed_as_convolution(b: Builder, op: Spreading) -> Value:
    """Output pixels that are a stride apart see the same taps, and so form a plain convolution.

    Each such phase gets output channels of its own, which are then interleaved into the image.
    """
    axes, rank = op.window.axes, op.window.rank
    filter = _phased_filter(b, op)
    size, strides = filter.shape[:rank], [axis.stride for axis in axes]
    reach = tuple(taps - 1 for taps in size)
    geometry = {
        "window": Window(size, before=reach, after=reach),
        "layout": op.channels_last,
        "filter_layout": op.taps_first,
        "groups": op.groups,
    }
    input = b.layout_transform(op.input, op.layout, op.channels_last)
    phases = _convolve(b, op, input, filter, geometry)

    batch, *positions, _ = phases.shape
    phases = b.reshape(phases, (batch, *positions, op.groups, *strides, -1))
    interleaved = [at for axis in range(rank) for at in (1 + axis, rank + 2 + axis)]
    image = b.transpose(phases, (0, *interleaved, rank + 1, -1))
    image = b.reshape(image, (batch, *np.multiply(positions, strides), -1))
    for at, (axis, extent) in enumerate(zip(axes, op.spread_image(), strict=True), 1):
        stop = axis.before + extent
        image = b.slice(
            b.pad_axis(image, at, 0, max(stop - image.shape[at], 0)), at, axis.before, stop
        )
    return b.layout_transform(image, op.channels_last, op.layout)


def _phased_filter(b: Builder, op: Spreading) -> Value:
    """[tap..., input channel of a group, (group, phase..., output channel of a group)]."""
    rank, (inputs, outputs) = op.window.rank, op.filter_channels()
    filter = b.layout_transform(op.filter, op.filter_layout, op.taps_first)
    filter = b.reshape(filter, (*op.window.size, op.groups, inputs // op.groups, outputs))
    zero = b.constant(_zero_weights(op), filter.dtype)
    for at, axis in reversed(list(enumerate(op.window.axes))):
        absent = b.broadcast(zero, with_size(filter.shape, at, 1))
        filter = b.gather(b.concat([filter, absent], at), _taps_by_phase(axis), at)
    taps, phases, group = range(0, 2 * rank, 2), range(1, 2 * rank, 2), 2 * rank
    filter = b.transpose(filter, (*taps, group + 1, group, *phases, group + 2))
    return b.reshape(filter, (*filter.shape[: rank + 1], -1))


def _taps_by_phase(axis: WindowAxis) -> Array:
    """The original tap behind each [tap, phase], or the one past the end where there is none."""
    offsets = np.arange(math.ceil(axis.span / axis.stride) * axis.stride)
    exists = (offsets % axis.dilation == 0) & (offsets < axis.span)
    return np.where(exists, offsets // axis.dilation, axis.size).reshape(-1, axis.stride)[::-1]


def _zero_weights(op: Spreading) -> Array:
    """What stands for zero, as [group, 1, output channel of a group] or a single value."""
    zeros = np.array(op.weight_zero_points if isinstance(op, ops.QuantizedConvTranspose) else [0])
    return zeros.reshape(op.groups if zeros.size > 1 else 1, 1, -1)


def _convolve(
    b: Builder, op: Spreading, input: Value, filter: Value, geometry: dict[str, Any]
) -> Value:
    if not isinstance(op, ops.QuantizedConvTranspose):
        return b.emit(ops.Conv(input, filter, **geometry))
    zeros = _zero_weights(op)
    phases = math.prod(op.window.strides) if zeros.size > 1 else 1
    zero_points = tuple(zeros.repeat(phases, 1).ravel().tolist())
    return b.emit(
        ops.QuantizedConv(
            input,
            filter,
            input_zero_point=op.input_zero_point,
            weight_zero_points=zero_points,
            **geometry,
        )
    )
