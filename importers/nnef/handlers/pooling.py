"""Pools and box filters, over any axes."""

import math
from typing import Literal, TypeAlias

from netkiln.dialect import Value, ops
from netkiln.dialect.layout import channels_first, channels_last
from netkiln.dialect.ops.checks import with_size
from netkiln.importers.nnef import windows
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles_each, operation
from netkiln.importers.nnef.windows import DENSE, IDENTITY, Axes, Sliding

Kind: TypeAlias = Literal["max", "sum", "mean"]


@handles_each({"max_pool": "max", "avg_pool": "mean"})
def pool(kind: Kind, b: NnefBuilder, input: Value, size: Ints, sliding: Sliding = DENSE) -> Value:
    """The zeros of a constant border take part, and those of an ignored one do not."""
    axes = windows.window_axes(input.shape, size, sliding)
    border = sliding.border
    if kind == "max" and b.is_tract and border == "constant":
        border = "ignore"  # padding never wins a maximum in tract
    fill = 0 if kind == "max" and border == "constant" else None
    x, axes = windows.with_borders(b, input, axes, border, fill)
    if kind == "mean" and border == "constant" and any(axis.before or axis.after for axis in axes):
        return _pooled(b, "sum", x, axes) / math.prod(size)
    return _pooled(b, kind, x, axes)


@operation
def box(
    b: NnefBuilder, input: Value, size: Ints, sliding: Sliding, normalize: bool = False
) -> Value:
    return pool("mean" if normalize else "sum", b, input, size, sliding)


@operation
def rms_pool(b: NnefBuilder, input: Value, size: Ints, sliding: Sliding) -> Value:
    return b.sqrt(pool("mean", b, input * input, size, sliding))


def _pooled(b: NnefBuilder, kind: Kind, x: Value, axes: Axes) -> Value:
    """One pool if the window has a batch and a channel axis, or else one per axis."""
    if all(axis == IDENTITY for axis in axes):
        return x
    if 3 <= x.rank <= 5 and axes[0] == IDENTITY:
        if axes[1] == IDENTITY:
            layout, spatial = channels_first(x.rank - 2), axes[2:]
            return b.emit(ops.Pool(x, kind, window=windows.as_window(spatial), layout=layout))
        if axes[-1] == IDENTITY:
            layout, spatial = channels_last(x.rank - 2), axes[1:-1]
            return b.emit(ops.Pool(x, kind, window=windows.as_window(spatial), layout=layout))
    for at, axis in enumerate(axes):
        if axis != IDENTITY:
            lines = b.reshape(x, (math.prod(x.shape[:at]), x.shape[at], -1))
            lines = b.emit(ops.Pool(lines, kind, window=windows.as_window([axis]), layout="NWC"))
            x = b.reshape(lines, with_size(x.shape, at, lines.shape[1]))
    return x
