"""Sums of products: convolution and matrix multiplication."""

import math
from dataclasses import field
from typing import Self

import numpy as np

from netkiln.dialect.attributes import Floats, Ints
from netkiln.dialect.layout import reordering, spatial_axes
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import common_dtype, common_shape
from netkiln.dialect.ops.reductions import exact_dtype
from netkiln.dialect.ops.windowed import Windowed
from netkiln.dialect.value import Value
from netkiln.support import (
    Array,
    DType,
    Kind,
    Shape,
    TensorSpec,
    is_half,
    possibly,
    require,
    require_all,
)

UNBOUNDED = (-math.inf, math.inf)


class Fusing(Op, abstract=True):
    """A sum of products that goes on to add a bias per channel, add a residual, and clamp.

    If it is `widening`, its factors are halves, and all else is float32.
    """

    bias: Value | None = field(default=None, kw_only=True)
    residual: Value | None = field(default=None, kw_only=True)
    clamp: Floats = field(default=UNBOUNDED, kw_only=True)
    widening: bool = field(default=False, kw_only=True)

    @property
    def channel_axis(self) -> int:
        raise NotImplementedError

    @property
    def factors(self) -> tuple[Value, Value]:
        """The input and the weights."""
        input, weights, *_ = self.operands.values()
        return input, weights

    def with_factors(self, *factors: Value) -> Self:
        return self.replace(**dict(zip(self.operands, factors, strict=False)))

    def fused_spec(self, shape: Shape) -> TensorSpec:
        channels = shape[self.channel_axis]
        if self.bias is not None:
            fits = self.bias.shape == (channels,)
            require(fits, f"the bias must have {channels} values, but is {self.bias}")
        if self.residual is not None:
            problem = f"the residual must have the shape {shape}, but is {self.residual}"
            common_shape(self.residual.shape, shape, problem)
        require(len(self.clamp) == 2 and self.clamp[0] <= self.clamp[1], "clamp must be a range")
        return TensorSpec(shape, self._result_dtype())

    def _result_dtype(self) -> DType:
        if not self.widening:
            return common_dtype(*self.operands.values(), kinds=Kind.FLOAT)
        require(is_half(common_dtype(*self.factors)), "only halves can be widened")
        addends = (x for x in (self.bias, self.residual) if x is not None)
        require(all(x.dtype == np.float32 for x in addends), "only float32 can be added")
        return np.dtype(np.float32)

    def finish(
        self, sums: Array, bias: Array | None = None, residual: Array | None = None
    ) -> Array:
        if bias is not None:
            sums = sums + bias.reshape(-1, *[1] * (sums.ndim - 1 - self.channel_axis))
        if residual is not None:
            sums = sums + residual
        low, high = self.clamp
        return np.clip(sums, low, high).astype(self._result_dtype())


class Filtered(Windowed, abstract=True):
    """A window with a filter, whose channels fall into `groups` independent parts."""

    filter: Value
    filter_layout: str = field(kw_only=True)
    groups: int = field(default=1, kw_only=True)

    @property
    def taps_first(self) -> str:
        """The filter layout that suits channels-last tensors."""
        return f"{spatial_axes(self.window.rank)}IO"

    @property
    def depth_axis(self) -> int:
        """The weights' axis of input channels."""
        return self.filter_layout.index("I")

    def filter_channels(self) -> tuple[int, int]:
        """The sizes of the filter's I and O axes."""
        order = reordering(self.filter_layout, self.taps_first)
        require(self.filter.rank == len(order), f"{self.filter} is no {self.filter_layout} filter")
        *taps, inputs, outputs = (int(self.filter.shape[axis]) for axis in order)
        require(
            tuple(taps) == self.window.size,
            f"the window is {self.window.size}, but the filter {self.filter} has {tuple(taps)}",
        )
        require(self.groups > 0, "there must be at least one group")
        return inputs, outputs

    def with_taps_first(self, filter: Array) -> Array:
        return filter.transpose(reordering(self.filter_layout, self.taps_first))


class Convolving(Filtered, abstract=True):
    @property
    def multiply_adds(self) -> int:
        batch, *image, _ = self.input_sizes
        return batch * math.prod(self.window.output_shape(tuple(image))) * self.filter.size

    def convolved_shape(self) -> Shape:
        channels, (inputs, outputs) = self.input_sizes[-1], self.filter_channels()
        require(
            channels == inputs * self.groups,
            f"the input has {channels} channels, but the filter {self.filter} "
            f"in {self.groups} group(s) reads {inputs * self.groups}",
        )
        require(outputs % self.groups == 0, f"{outputs} filters do not form {self.groups} groups")
        return self.slid_shape(outputs)

    def convolve(self, input: Array, weights: Array) -> Array:
        """`weights` has its taps first."""
        image = self.to_channels_last(input)
        positions = self.window.output_shape(image.shape[1:-1])
        padded = np.pad(image, self.window.padding)
        sums = sum(
            grouped_product(padded[cells], weights[tap], self.groups)
            for tap, cells in self.window.taps(positions)
        )
        return self.from_channels_last(np.asarray(sums))


def grouped_product(pixels: Array, weights: Array, groups: int) -> Array:
    """Multiplies each group of channels by its own columns of `weights`."""
    depth, outputs = weights.shape
    lhs = pixels.reshape(math.prod(pixels.shape[:-1]), groups, depth).transpose(1, 0, 2)
    rhs = weights.reshape(depth, groups, outputs // groups).transpose(1, 0, 2)
    product = np.ascontiguousarray(lhs) @ np.ascontiguousarray(rhs)
    return np.asarray(product.transpose(1, 0, 2).reshape(*pixels.shape[:-1], outputs))


class Conv(Convolving, Fusing):
    """Cross-correlates a zero-padded image with a filter.

    The filter's I axis spans the input channels of one group, and O all output channels.
    """

    def infer(self) -> TensorSpec:
        return self.fused_spec(self.convolved_shape())

    def evaluate(self, input: Array, filter: Array, **fused: Array) -> Array:
        wide = exact_dtype(input.dtype)
        weights = self.with_taps_first(filter).astype(wide)
        return self.finish(self.convolve(input.astype(wide), weights), **fused)


class Spreading(Filtered, abstract=True):
    extra: Ints = field(default=(), kw_only=True)

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.input_sizes[:-1]) * self.filter.size

    def spread_image(self) -> Shape:
        extra = self.extra or (0,) * self.window.rank
        require(
            len(extra) == self.window.rank and all(possibly(n >= 0) for n in extra),
            "bad `extra` sizes",
        )
        image = tuple(
            (extent - 1) * axis.stride + axis.span - axis.before - axis.after + more
            for axis, extent, more in zip(
                self.window.axes, self.input_sizes[1:-1], extra, strict=True
            )
        )
        require_all((extent > 0 for extent in image), "the padding crops the whole image away")
        return image

    def spread_shape(self) -> Shape:
        (batch, *_, channels), (inputs, outputs) = self.input_sizes, self.filter_channels()
        fits = channels == inputs and inputs % self.groups == 0
        require(fits, f"{channels} channels in {self.groups} group(s) do not fit {self.filter}")
        return self.in_layout((batch, *self.spread_image(), outputs * self.groups))

    def spread(self, input: Array, weights: Array) -> Array:
        """`weights` is [tap..., input channel of a group, output channel]."""
        image, axes, size = self.to_channels_last(input), self.window.axes, self.spread_image()
        uncropped = (axis.before + n + axis.after for axis, n in zip(axes, size, strict=True))
        sums = np.zeros((len(image), *uncropped, weights.shape[-1]), input.dtype)
        for tap, cells in self.window.taps(image.shape[1:-1]):
            sums[cells] += grouped_product(image, weights[tap], self.groups)
        kept = (slice(axis.before, axis.before + n) for axis, n in zip(axes, size, strict=True))
        return self.from_channels_last(sums[:, *kept])

    def by_output_channel(self, filter: Array) -> Array:
        """The filter as `spread` takes it."""
        return np.concatenate(np.split(self.with_taps_first(filter), self.groups, -2), -1)


class ConvTranspose(Spreading):
    """Adds a scaled copy of the filter per input pixel, the window's strides apart.

    The window's padding is cropped from the result, and `extra` lengthens each axis at its end.
    The filter's I axis spans all input channels, and O the output channels of one group.
    """

    def infer(self) -> TensorSpec:
        return TensorSpec(
            self.spread_shape(), common_dtype(self.input, self.filter, kinds=Kind.FLOAT)
        )

    def evaluate(self, input: Array, filter: Array) -> Array:
        wide = exact_dtype(input.dtype)
        weights = self.by_output_channel(filter).astype(wide)
        return self.spread(input.astype(wide), weights).astype(input.dtype)


class Multiplying(Op, abstract=True):
    lhs: Value
    rhs: Value

    @property
    def multiply_adds(self) -> int:
        return self.lhs.size * self.rhs.shape[-1]

    @property
    def depth_axis(self) -> int:
        return self.rhs.rank - 2

    def product_shape(self) -> Shape:
        lhs, rhs = self.lhs, self.rhs
        require(min(lhs.rank, rhs.rank) >= 2, f"expected matrices, not {lhs} and {rhs}")
        shared = (*lhs.shape[:-2], lhs.shape[-1]) if rhs.rank > 2 else lhs.shape[-1:]
        common_shape(shared, rhs.shape[:-1], f"cannot multiply {lhs} by {rhs}")
        return (*lhs.shape[:-1], rhs.shape[-1])


class Matmul(Multiplying, Fusing):
    """Multiplies matrices. `rhs` is one matrix, or has the same batch axes as `lhs`."""

    @property
    def channel_axis(self) -> int:
        return self.lhs.rank - 1

    def infer(self) -> TensorSpec:
        return self.fused_spec(self.product_shape())

    def evaluate(self, lhs: Array, rhs: Array, **fused: Array) -> Array:
        return self.finish(np.matmul(lhs, rhs, dtype=exact_dtype(lhs.dtype)), **fused)
