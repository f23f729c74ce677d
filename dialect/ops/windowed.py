"""Ops that slide a window over an image."""

import functools
from dataclasses import field
from typing import Literal

import numpy as np

from netkiln.dialect.layout import channels_last, reordering
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import common_dtype
from netkiln.dialect.ops.reductions import UFUNCS, Reduction, exact_dtype, identity
from netkiln.dialect.value import Value
from netkiln.dialect.window import Window
from netkiln.support import Array, Kind, Shape, TensorSpec, is_fixed, require
from netkiln.support.limits import check_tensor
from netkiln.support.sizes import refuse


class Windowed(Op, abstract=True):
    """`layout` orders the axes of both the input and the result."""

    input: Value
    window: Window = field(kw_only=True)
    layout: str = field(kw_only=True)

    @property
    def channels_last(self) -> str:
        return channels_last(self.window.rank)

    @property
    def channel_axis(self) -> int:
        return self.layout.index("C")

    @property
    def input_sizes(self) -> Shape:
        """The input's shape, were it channels-last."""
        order = reordering(self.layout, self.channels_last)
        require(self.input.rank == len(order), f"the input {self.input} is not {self.layout}")
        return tuple(self.input.shape[axis] for axis in order)

    def in_layout(self, sizes: Shape) -> Shape:
        return tuple(sizes[axis] for axis in reordering(self.channels_last, self.layout))

    def slid_shape(self, channels: int) -> Shape:
        """Of a result with a pixel for each position of the window."""
        batch, *image, _ = sizes = self.input_sizes
        check_tensor([n + sum(pads) for n, pads in zip(sizes, self.window.padding, strict=True)])
        return self.in_layout((batch, *self.window.output_shape(tuple(image)), channels))

    def to_channels_last(self, array: Array) -> Array:
        return array.transpose(reordering(self.layout, self.channels_last))

    def from_channels_last(self, array: Array) -> Array:
        return array.transpose(reordering(self.channels_last, self.layout))


class Pool(Windowed):
    """Combines the cells under a window, per channel. Padding takes no part, not even in a mean."""

    kind: Literal["max", "sum", "mean"]

    @property
    def reduction(self) -> Reduction:
        return "max" if self.kind == "max" else "sum"

    def cell_counts(self) -> Array:
        """A mean's divisors, shaped to broadcast against the result."""
        counts = self.window.cells_inside(self.input_sizes[1:-1])
        return self.from_channels_last(counts[None, ..., None])

    @property
    def is_global(self) -> bool:
        return self.window.size == self.input_sizes[1:-1] and not self.window.is_padded

    def infer(self) -> TensorSpec:
        if not (is_fixed(*self.window.size) or self.is_global):
            refuse(*self.window.size)
        dtype = common_dtype(self.input, kinds=Kind.FLOAT if self.kind == "mean" else Kind.NUMBER)
        return TensorSpec(self.slid_shape(self.input_sizes[-1]), dtype)

    def evaluate(self, input: Array) -> Array:
        image = self.to_channels_last(input).astype(exact_dtype(input.dtype))
        neutral = identity(self.reduction, image.dtype)
        padded = np.pad(image, self.window.padding, constant_values=neutral)
        taps = self.window.taps(self.window.output_shape(image.shape[1:-1]))
        pooled = functools.reduce(UFUNCS[self.reduction], (padded[cells] for _, cells in taps))
        pooled = self.from_channels_last(pooled)
        return np.asarray(
            pooled / self.cell_counts() if self.kind == "mean" else pooled, input.dtype
        )
