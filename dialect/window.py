"""The geometry that convolutions and pools share."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.support import Array, Shape, is_fixed, require, require_all
from netkiln.support.limits import MOST_EXTENT, check_computed, check_limit


class WindowAxis(NamedTuple):
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def input_at(self, position: Any, cell: Any) -> Any:
        """Where a cell of the window lies in the image, for numbers or generated indices."""
        return position * self.stride + cell * self.dilation - self.before

    def positions(self, extent: int) -> int:
        """How many times the window fits along an axis of the input."""
        return (self.before + extent + self.after - self.span) // self.stride + 1

    def same_padding(self, extent: int) -> int:
        """In all, for one window to a stride. It is negative where those leave cells over."""
        return (extent - 1) // self.stride * self.stride + self.span - extent


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. Strides and dilations default to 1, and padding to 0."""

    size: Ints
    strides: Ints = ()
    dilations: Ints = ()
    before: Ints = ()
    after: Ints = ()

    def __post_init__(self) -> None:
        for name, least in ("size", 1), ("strides", 1), ("dilations", 1):
            self._normalize(name, least)
        for name in "before", "after":
            self._normalize(name, 0)

    def _normalize(self, name: str, least: int) -> None:
        values = getattr(self, name)
        label = name if least else f"padding {name}"
        require(len(values) in (0, self.rank), f"the window needs {self.rank} values for {label}")
        for value in map(int, values) if name in ("strides", "dilations") else values:
            require(value >= least, f"the window's {label} must be {least} or more")
            check_limit(value, MOST_EXTENT, f"cells in the window's {label}")
        if name != "size" and is_fixed(*values) and set(values) == {least}:
            object.__setattr__(self, name, ())

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def axes(self) -> list[WindowAxis]:
        ones, zeros = (1,) * self.rank, (0,) * self.rank
        steps = self.strides or ones, self.dilations or ones
        pads = self.before or zeros, self.after or zeros
        return [WindowAxis(*axis) for axis in zip(self.size, *steps, *pads, strict=True)]

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def padding(self) -> list[tuple[int, int]]:
        """Before and after each axis of a channels-last tensor."""
        return [(0, 0), *((axis.before, axis.after) for axis in self.axes), (0, 0)]

    def unpadded(self) -> "Window":
        return Window(self.size, self.strides, self.dilations)

    def output_shape(self, image: Shape) -> Shape:
        shape = tuple(axis.positions(extent) for axis, extent in zip(self.axes, image, strict=True))
        require_all(
            (count > 0 for count in shape),
            f"a window of {self.size} does not fit in an image of {image}",
        )
        return shape

    def taps(self, positions: Shape) -> Iterator[tuple[Ints, tuple[slice, ...]]]:
        """Each cell of the window, and what it visits in a padded channels-last tensor."""
        for tap in itertools.product(*map(range, self.size)):
            visited = (
                slice(at * axis.dilation, at * axis.dilation + count * axis.stride, axis.stride)
                for at, axis, count in zip(tap, self.axes, positions, strict=True)
            )
            yield tap, (slice(None), *visited)

    def cells_inside(self, image: Shape) -> Array:
        """For each position of the window, how many of its cells are not padding."""
        check_computed(*self.output_shape(image))
        counts = np.ones((), np.int64)
        for axis, extent in zip(self.axes, image, strict=True):
            starts = axis.input_at(np.arange(axis.positions(extent)), 0)
            before, up_to_end = (-((starts - edge) // axis.dilation) for edge in (0, extent))
            inside = up_to_end.clip(0, axis.size) - before.clip(0, axis.size)
            counts = np.multiply.outer(counts, inside)
        return counts
