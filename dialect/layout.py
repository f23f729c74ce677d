"""Layout strings, such as NCHW, HWIO and NCHW16c."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from netkiln.support import Shape, require

_SPATIAL_AXES = "DHW"


@dataclass(frozen=True)
class Layout:
    """A capital letter names each axis.

    A suffix such as `16c` splits C into blocks of 16, and adds an innermost axis within a block.
    """

    axes: str
    blocks: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        axes = re.split("[^A-Z]", text)[0]
        suffixes = re.findall("([1-9][0-9]*)([a-z])", text)
        layout = cls(axes, tuple((axis.upper(), int(size)) for size, axis in suffixes))
        blocked = dict(layout.blocks).keys()
        distinct = len(set(axes)) == len(axes) and len(blocked) == len(suffixes)
        valid = str(layout) == text and distinct and blocked <= set(axes)
        require(valid, f"{text!r} is not a layout such as NCHW, NHWC or NCHW16c")
        return layout

    def __str__(self) -> str:
        return self.axes + "".join(f"{size}{axis.lower()}" for axis, size in self.blocks)

    @property
    def rank(self) -> int:
        return len(self.axes) + len(self.blocks)

    def sizes(self, shape: Shape) -> dict[str, int]:
        """Each named axis's full size in a tensor of this layout."""
        blocks = dict(self.blocks)
        fits = len(shape) == self.rank and shape[len(self.axes) :] == tuple(blocks.values())
        require(fits, f"the shape {shape} does not have the layout {self}")
        return {axis: n * blocks.get(axis, 1) for axis, n in zip(self.axes, shape, strict=False)}

    def shape(self, sizes: dict[str, int]) -> Shape:
        """The inverse of `sizes`. A partial last block counts whole."""
        blocks = dict(self.blocks)
        return (*(-(-sizes[axis] // blocks.get(axis, 1)) for axis in self.axes), *blocks.values())

    def unblocking_order(self) -> tuple[int, ...]:
        """The transposition that puts each within-block axis right after the axis it splits."""
        names = [*self.axes, *dict(self.blocks)]
        return tuple(sorted(range(self.rank), key=lambda axis: self.axes.index(names[axis])))


def spatial_axes(count: int) -> str:
    require(1 <= count <= len(_SPATIAL_AXES), f"windows have 1 to 3 spatial axes, not {count}")
    return _SPATIAL_AXES[-count:]


def channels_first(spatial_rank: int) -> str:
    return f"NC{spatial_axes(spatial_rank)}"


def channels_last(spatial_rank: int) -> str:
    return f"N{spatial_axes(spatial_rank)}C"


def reordering(source: str, target: str) -> tuple[int, ...]:
    """The transposition from one unblocked layout to another."""
    require(sorted(source) == sorted(target), f"expected an order of {target}, not {source!r}")
    return tuple(source.index(axis) for axis in target)


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(permutation.index(axis) for axis in range(len(permutation)))
