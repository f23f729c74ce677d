"""NNEF's windows, which may cover any axes, have negative padding, and read beyond the edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, Window
from netkiln.dialect.ops.checks import common_shape
from netkiln.dialect.window import WindowAxis
from netkiln.importers.arguments import Pack
from netkiln.importers.compositions import PadMode, pad_or_crop
from netkiln.importers.nnef.arguments import Ints, Padding
from netkiln.support import Array, Shape, maximum, minimum, provably, require, require_all
from netkiln.support.limits import MOST_EXTENT, check_computed, check_limit

Border: TypeAlias = Literal["constant", "ignore", "replicate", "reflect", "reflect-even"]
Axes: TypeAlias = Sequence[WindowAxis]

IDENTITY = WindowAxis(size=1, stride=1, dilation=1, before=0, after=0)
_MODES: dict[Border, PadMode] = {
    "constant": "constant",
    "ignore": "constant",
    "replicate": "edge",
    "reflect": "reflect",
    "reflect-even": "symmetric",
}


@dataclass(frozen=True)
class Sliding(Pack):
    border: Border = "constant"
    padding: Padding = ()
    stride: Ints = ()
    dilation: Ints = ()


DENSE = Sliding()


def window_axes(image: Shape, size: Ints, sliding: Sliding) -> list[WindowAxis]:
    """No padding means as much as makes the result `ceil(image / stride)` long."""
    axes = _given_axes(len(image), size, sliding)
    if not sliding.padding:
        axes = [_padded_automatically(*pair) for pair in zip(axes, image, strict=True)]
    fits = (axis.positions(extent) > 0 for axis, extent in zip(axes, image, strict=True))
    require_all(fits, f"a window of {list(size)} does not fit in {list(image)} with its padding")
    return axes


def reverse_axes(
    small: Shape, size: Ints, sliding: Sliding, large: Ints
) -> tuple[list[WindowAxis], Shape]:
    """The window that maps a reverse operation's result to `small`, and that result's shape."""
    if not large:
        given = zip(_given_axes(len(small), size, sliding), small, strict=True)
        large = [
            (n - 1) * a.stride + a.span - a.before - a.after if sliding.padding else n * a.stride
            for a, n in given
        ]
    require_all(
        [len(large) == len(small), *(n > 0 for n in large)], f"the result cannot be {large}"
    )
    axes = window_axes(tuple(large), size, sliding)
    reduced = tuple(axis.positions(extent) for axis, extent in zip(axes, large, strict=True))
    common_shape(
        reduced, small, f"an output of {large} belongs to an input of {reduced}, not {small}"
    )
    return axes, tuple(large)


def _given_axes(rank: int, size: Ints, sliding: Sliding) -> list[WindowAxis]:
    ones = [1] * rank
    steps = {"size": size, "stride": sliding.stride or ones, "dilation": sliding.dilation or ones}
    pads = sliding.padding or [(0, 0)] * rank
    for name, values in (*steps.items(), ("padding", pads)):
        require(len(values) == rank, f"{name} must have {rank} items, not {len(values)}")
    for name, numbers in steps.items():
        require(min(numbers, default=1) > 0, f"the items of {name} must be positive")
    for name, numbers in (*steps.items(), ("padding", [abs(n) for pad in pads for n in pad])):
        check_limit(max(numbers, default=0), MOST_EXTENT, f"cells in the window's {name}")
    return [WindowAxis(k, s, d, *pad) for k, s, d, pad in zip(*steps.values(), pads, strict=True)]


def _padded_automatically(axis: WindowAxis, extent: int) -> WindowAxis:
    total = maximum(axis.same_padding(extent), 0)
    return axis._replace(before=total // 2, after=total - total // 2)


def as_window(axes: Axes) -> Window:
    return Window(*zip(*axes, strict=True))


def extended(
    b: Builder, x: Value, at: int, before: int, after: int, border: Border, fill: float = 0
) -> Value:
    return pad_or_crop(b, x, at, before, after, _MODES[border], fill)


def with_borders(
    b: Builder, x: Value, axes: Axes, border: Border, fill: float | None = None
) -> tuple[Value, list[WindowAxis]]:
    """Applies the padding of the last axes of `x`, and returns the axes with what is left of it.

    Unless there is a `fill`, constant borders are left to the op that takes the window.
    """
    remaining = []
    for at, axis in enumerate(axes, x.rank - len(axes)):
        is_left = fill is None and _MODES[border] == "constant"
        left = (maximum(axis.before, 0), maximum(axis.after, 0)) if is_left else (0, 0)
        cropped = minimum(axis.before, 0) + minimum(axis.after, 0)
        if provably(x.shape[at] + cropped <= 0):
            left = 0, 0  # cropping first would leave nothing to pad
        x = extended(b, x, at, axis.before - left[0], axis.after - left[1], border, fill or 0)
        remaining.append(axis._replace(before=left[0], after=left[1]))
    return x, remaining


def unfolded(b: Builder, x: Value, at: int, axis: WindowAxis) -> Value:
    """Replaces an axis that needs no more padding by two: positions, and the cells of each."""
    check_computed(count := axis.positions(x.shape[at]), axis.size)
    positions = axis.input_at(b.unsqueeze(b.iota(count), 1), b.iota(axis.size))
    return b.gather(x, b.cast(positions, np.int32), at)


def sources(axis: WindowAxis, extent: int) -> tuple[Array, Array]:
    """For each [result position, tap] in reverse: the input position, and whether there is one."""
    check_computed(extent, axis.size)
    cells, taps = np.ogrid[:extent, : axis.size]
    positions, rest = np.divmod(cells + axis.before - taps * axis.dilation, axis.stride)
    return positions, rest == 0


def gathered(
    b: Builder, x: Value, at: int, positions: Array, valid: Array, border: Border, fill: float = 0
) -> Value:
    """Looks up positions that may lie beyond the edges. What is not `valid` gives `fill`."""
    if _MODES[border] == "constant":
        valid = valid & (positions >= 0) & (positions < x.shape[at])
    before = -positions.min(initial=0, where=valid)
    after = positions.max(initial=x.shape[at] - 1, where=valid) + 1 - x.shape[at]
    x = extended(b, x, at, int(before), int(after), border)
    places = np.where(valid, positions + before, x.shape[at])
    return b.gather(b.pad_axis(x, at, 0, int(not valid.all()), fill), places, at)
