"""Restates ops in terms of those that have kernels."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from netkiln.dialect import Builder, Program, Value, Window, ops
from netkiln.dialect.ops.contractions import Spreading
from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, is_fixed, maximum
from netkiln.support.dtypes import accumulator_dtype
from netkiln.support.limits import MOST_STEPS, check_computed, check_limit, unrolled

DECOMPOSITION: Patterns[Builder] = Patterns()


def decompose(program: Program) -> None:
    DECOMPOSITION.apply_once(program)


@DECOMPOSITION.on(ops.Pool)
def pool_of_any_image(b: Builder, op: ops.Pool) -> Value | None:
    """No kernel takes a window in symbols."""
    return None if is_fixed(*op.window.size) else pool_of_a_whole_image(b, op)


def pool_of_a_whole_image(b: Builder, op: ops.Pool) -> Value | None:
    x, cells = op.input, math.prod(op.window.size)
    if not op.is_global or (x.dtype != np.float32 and is_fixed(cells)):
        return None
    axes = [axis for axis, letter in enumerate(op.layout) if letter not in "NC"]
    reduced = b.reduce(op.reduction, b.cast(x, accumulator_dtype(x.dtype)), axes)
    return b.cast(reduced / cells if op.kind == "mean" else reduced, x.dtype)


@DECOMPOSITION.on(Spreading)
def transposed_as_convolution(b: Builder, op: Spreading) -> Value:
    """Output pixels that are a stride apart see the same taps, and so form a plain convolution.

    Each such phase gets output channels of its own, which are then interleaved into the image.
    """
    axes, rank = op.window.axes, op.window.rank
    input = b.layout_transform(op.input, op.layout, op.channels_last)
    filter = b.layout_transform(op.filter, op.filter_layout, op.taps_first)
    runs = [_runs_of_phases(axis) for axis in axes]
    check_limit(math.prod(map(len, runs)), MOST_STEPS, "phases")

    def joined(*chosen: _Phases) -> Value:
        if len(chosen) == rank:
            return _convolve(b, op, input, filter, chosen)
        return b.concat([joined(*chosen, run) for run in runs[len(chosen)]], len(chosen) - rank - 1)

    phases = joined()
    batch, *positions = phases.shape[: rank + 1]
    interleaved = [at for axis in range(rank) for at in (1 + axis, rank + 2 + axis)]
    image = b.transpose(phases, (0, *interleaved, rank + 1, -1))
    extents = (count * axis.stride for count, axis in zip(positions, axes, strict=True))
    image = b.reshape(image, (batch, *extents, op.groups * phases.shape[-1]))
    for at, (axis, extent) in enumerate(zip(axes, op.spread_image(), strict=True), 1):
        stop = axis.before + extent
        image = b.pad_axis(image, at, 0, maximum(stop - image.shape[at], 0))
        image = b.slice(image, at, axis.before, stop)
    return b.layout_transform(image, op.channels_last, op.layout)


class _Phases(NamedTuple):
    """Along one axis: neighbours that read the same inputs, and so can share a convolution.

    Weights of zero for the inputs that others read would take time, and spread infinities.
    """

    taps: Array  # the original one behind each [tap, phase]
    window: WindowAxis


def _runs_of_phases(axis: WindowAxis) -> list[_Phases]:
    reach = (axis.span - 1) // axis.stride
    check_computed(reach + 1, len(unrolled(axis.stride)))
    offsets = np.arange((reach + 1) * axis.stride).reshape(-1, axis.stride)[::-1]
    exists = (offsets % axis.dilation == 0) & (offsets < axis.span)
    dilation, runs = axis.dilation // math.gcd(axis.dilation, axis.stride), []
    rows_read = [np.flatnonzero(column).tolist() for column in exists.T]
    for rows, phases in groupby(range(axis.stride), rows_read.__getitem__):
        first, last = (rows[0], rows[-1]) if rows else (0, 0)
        window = WindowAxis(len(rows) or 1, 1, dilation if rows[1:] else 1, reach - first, last)
        runs.append(_Phases(offsets[rows][:, list(phases)] // axis.dilation, window))
    return runs


def _convolve(
    b: Builder, op: Spreading, input: Value, filter: Value, runs: Sequence[_Phases]
) -> Value:
    """Gives [batch, position..., group, phase..., output channel of a group]."""
    window = Window(*zip(*(run.window for run in runs), strict=True))
    phases = [run.taps.shape[1] for run in runs]
    pixels = input.shape[0], *window.output_shape(input.shape[1:-1])
    shape = *pixels, op.groups, *phases, filter.shape[-1]
    if not (filter.size and all(run.taps.size for run in runs)):
        return b.full(shape, 0, op.infer().dtype)
    operands = input, _phased_filter(b, op, filter, runs)
    fields: dict[str, Any] = {"window": window, "groups": op.groups}
    fields |= {"layout": op.channels_last, "filter_layout": op.taps_first}
    if not isinstance(op, ops.QuantizedConvTranspose):
        return b.reshape(b.emit(ops.Conv(*operands, **fields)), shape)
    zeros = np.array(op.weight_zero_points)
    if zeros.size > 1:
        zeros = zeros.reshape(op.groups, 1, -1).repeat(math.prod(phases), 1).ravel()
    fields |= {"input_zero_point": op.input_zero_point, "weight_zero_points": tuple(zeros.tolist())}
    return b.reshape(b.emit(ops.QuantizedConv(*operands, **fields)), shape)


def _phased_filter(b: Builder, op: Spreading, filter: Value, runs: Sequence[_Phases]) -> Value:
    """[tap..., input channel of a group, (group, phase..., output channel of a group)]."""
    rank, (inputs, outputs) = op.window.rank, op.filter_channels()
    filter = b.reshape(filter, (*op.window.size, op.groups, inputs // op.groups, outputs))
    for at, run in reversed(list(enumerate(runs))):
        filter = b.gather(filter, run.taps, at)
    taps, phases, group = range(0, 2 * rank, 2), range(1, 2 * rank, 2), 2 * rank
    filter = b.transpose(filter, (*taps, group + 1, group, *phases, group + 2))
    return b.reshape(filter, (*filter.shape[: rank + 1], -1))
