"""How a convolution's result is cut into tiles, and where each tile's patches lie in the input."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_

import numpy as np

from netkiln.dialect.window import WindowAxis
from netkiln.pipelines.cpu.memory import Buffer, Pointer
from netkiln.pipelines.cpu.winograd.cook_toom import Matrices, Transform
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.register import I16, Index, Register, index
from netkiln.support import Array, Shape, possibly


@dataclass(frozen=True)
class TiledAxis:
    """A long filter is a sum of `pieces` short ones, each with a patch of its own.

    With a dilation, neighbouring tiles interleave: a tile's outputs are that far apart.
    """

    window: WindowAxis
    extent: int  # of the input
    tile: int
    pieces: int = 1

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.tile, ceil_div(self.window.size, self.pieces), self.window.stride)

    def matrices(self, *, in_integers: bool) -> Matrices:
        return self.transform.whole_matrices if in_integers else self.transform.matrices

    def filter_factors(self, *, in_integers: bool) -> Array:
        """As [product, piece, tap]. Those of the other pieces' taps are 0."""
        own = self.matrices(in_integers=in_integers).weights[:, None]
        return np.kron(np.eye(self.pieces)[None], own)[..., : self.window.size]

    @property
    def outputs(self) -> int:
        return self.window.positions(self.extent)

    @property
    def count(self) -> int:
        return ceil_div(self.outputs, self.tile * self.window.dilation) * self.window.dilation

    def first_output(self, number: Index) -> Index:
        apart = self.window.dilation
        return (
            number * self.tile
            if apart == 1
            else number // apart * (apart * self.tile) + number % apart
        )

    def outputs_within(self, number: Index) -> Index:
        """How many of a tile's outputs the result has."""
        apart = self.window.dilation
        if not possibly(self.outputs % (self.tile * apart) > 0):
            return self.tile
        left = index(self.outputs - self.first_output(number)).maximum(0)
        return ((left + apart - 1) // apart).minimum(self.tile)

    def cell(self, number: Index, cell: Index) -> tuple[Index, list[Register]]:
        """Where a tile's cell lies in the input, and what must hold for it not to be padding."""
        place, conditions = self.window.input_at(self.first_output(number), cell), []
        is_known = isinstance(cell, int)
        if not is_known or possibly(self.window.input_at(0, cell) < 0):
            conditions.append(index(place) >= 0)
        last = self.first_output(self.count - 1)
        if not is_known or possibly(self.window.input_at(last, cell) >= self.extent):
            conditions.append(index(place) < self.extent)
        return place, conditions


@dataclass(frozen=True)
class Winograd:
    """Tiles are numbered through the batch. Each has a plane for each of its products."""

    batch: int
    y_axis: TiledAxis
    x_axis: TiledAxis

    @property
    def axes(self) -> tuple[TiledAxis, TiledAxis]:
        return self.y_axis, self.x_axis

    @property
    def grid(self) -> Shape:
        return self.batch, self.y_axis.count, self.x_axis.count

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @property
    def planes(self) -> int:
        return math.prod(axis.transform.products for axis in self.axes)

    @property
    def pieces(self) -> int:
        return self.y_axis.pieces * self.x_axis.pieces

    @property
    def corners(self) -> Iterator[tuple[int, int, bool]]:
        """Each piece's first tap along both axes, and whether the filter has all its taps."""
        (height, width), (tall, wide) = zip(
            *((a.window.size, a.transform.taps) for a in self.axes), strict=True
        )
        for top, left in itertools.product(range(0, height, tall), range(0, width, wide)):
            yield top, left, top + tall <= height and left + wide <= width

    def filter_factors(self, *, in_integers: bool) -> Array:
        """As [plane, piece, tap]."""
        factors = np.kron(*(axis.filter_factors(in_integers=in_integers) for axis in self.axes))
        return np.rint(factors).astype(I16) if in_integers else factors

    @property
    def input_factors(self) -> Array:
        """As [plane, cell of a patch]."""
        return np.kron(*(axis.transform.matrices.inputs for axis in self.axes))

    @property
    def gain_bits(self) -> int:
        return sum(axis.transform.gain_bits for axis in self.axes)

    def place(self, tile: Index) -> list[Index]:
        """A tile's image, row and column."""
        return unravel(tile, self.grid)

    def cell(
        self,
        input: Buffer,
        padding: Buffer,
        place: Sequence[Index],
        y: Index,
        x: Index,
        channel: Index,
    ) -> Pointer:
        """Counted from the corner of a tile's first patch."""
        image, row, column = place
        (y, above), (x, beside) = self.y_axis.cell(row, y), self.x_axis.cell(column, x)
        pointer = input[image, y, x, channel]
        return (
            pointer.where(reduce(and_, above + beside), padding.start)
            if above + beside
            else pointer
        )
