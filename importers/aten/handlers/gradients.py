"""Gradients of layers, for a model that differentiates in its forward pass."""

from collections.abc import Callable
from typing import Any, TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import with_size
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.convolution import convolution
from netkiln.importers.aten.handlers.normalization import last_axes
from netkiln.importers.aten.handlers.pooling import window_of
from netkiln.importers.aten.images import per_axis
from netkiln.importers.aten.registry import handles
from netkiln.support import require

Gradients: TypeAlias = list[Value | None]  # of the input, the weight and the bias


def _wanted(mask: list[bool], *gradients: Callable[[], Value]) -> Gradients:
    require(len(mask) == len(gradients), f"its mask must have {len(gradients)} entries")
    return [make() if is_wanted else None for is_wanted, make in zip(mask, gradients, strict=True)]


def _sum_over_others(b: Builder, x: Value, kept: range) -> Value:
    return b.reduce("sum", x, (axis for axis in range(x.rank) if axis not in kept), keep=False)


@handles("embedding_dense_backward")
def embedding(
    b: Builder, gradient: Value, indices: Value, count: int, padding: int, averages: bool
) -> Value:
    rows = c.as_matrix(b, gradient, indices.rank)
    places = c.checked_indices(b, b.reshape(indices, [indices.size]), count, wrap=False)

    def summed(x: Value) -> Value:
        return b.scatter(b.full((count, x.shape[1]), 0, x.dtype), places, x, "sum")

    sums = summed(b.select(b.unsqueeze(b.equal(places, padding), 1), 0, rows))
    counts = summed(b.full((places.size, 1), 1, sums.dtype))
    return sums / b.maximum(counts, 1) if averages else sums


@handles("max_pool2d_with_indices_backward")
def max_pool(b: Builder, gradient: Value, x: Value, *rest: Value | Ints | bool) -> Value:
    require(x.rank > 2 and rest and isinstance(rest[-1], Value), "its arguments are malformed")
    operands: Any = b.full(x.shape, 0, x.dtype), rest[-1], gradient
    zeros, places, shares = (c.as_matrix(b, each, x.rank - 2) for each in operands)
    return b.reshape(c.scatter_elements(b, zeros, places, shares, 1, "sum"), x.shape)


def _unpooled(b: Builder, gradient: Value, x: Value, pool: Callable[[Value, int], Value]) -> Value:
    """A mean is linear along each axis, so pooling the unit vectors gives its matrix."""
    require(x.rank == gradient.rank > 2, f"{gradient} is no gradient for {x}")
    down, across = (
        c.pick(b, pool(b.with_rank(c.identity(b, n, n, x.dtype), 3), axis), 0, 0)
        for axis, n in enumerate(x.shape[-2:])
    )
    return c.matmul(b, down, c.linear(b, gradient, across, None))


@handles("_adaptive_avg_pool2d_backward")
def adaptive_pool(b: Builder, gradient: Value, x: Value) -> Value:
    def pool(units: Value, axis: int) -> Value:
        return c.adaptive_pool(b, "mean", units, (gradient.shape[axis - 2],))

    return _unpooled(b, gradient, x, pool)


@handles("avg_pool2d_backward")
def mean_pool(
    b: Builder,
    gradient: Value,
    x: Value,
    size: Ints,
    strides: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    def pool(units: Value, axis: int) -> Value:
        extent, stride, margin = (per_axis(n, 2)[axis] for n in (size, strides or size, padding))
        return c.mean_pool(
            b,
            units,
            window=window_of(1, extent, stride, 1, margin),
            ceil_mode=ceil_mode,
            counts_padding=counts_padding,
            divisor=divisor and (divisor, 1)[axis],
        )

    return _unpooled(b, gradient, x, pool)


@handles("convolution_backward")
def conv(
    b: AtenBuilder,
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Ints | None,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    is_transposed: bool,
    extra: Ints,
    groups: int,
    mask: list[bool],
) -> Gradients:
    rank = weight.rank - 2
    fits = x.rank == gradient.rank == weight.rank and groups > 0
    require(fits, f"{gradient} is no gradient for {x} and {weight}")
    steps, margins, gaps = (per_axis(n, rank) for n in (strides, padding, dilations))

    def cropped(y: Value, like: Value) -> Value:
        for axis in range(2, y.rank):
            y = b.slice(y, axis, 0, like.shape[axis])
        return y

    def of_input() -> Value:
        axes = zip(x.shape[2:], weight.shape[2:], steps, margins, gaps, strict=True)
        unseen = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in axes]
        settings = strides, padding, dilations, not is_transposed, unseen, groups
        return cropped(convolution(b, gradient, weight, None, *settings), x)

    def of_weight() -> Value:
        """It convolves over the batch, with the roles of stride and dilation exchanged."""
        large, small = (gradient, x) if is_transposed else (x, gradient)
        grouped = b.reshape(large, with_size(large.shape, 1, groups, large.shape[1] // groups))
        swapped = b.transpose(grouped, [2, 1, 0, *range(3, grouped.rank)])
        images = b.reshape(swapped, (swapped.shape[0], groups * x.shape[0], *large.shape[2:]))
        settings = dilations, padding, strides, False, 0, groups
        sums = convolution(b, images, b.move_axis(small, 0, 1), None, *settings)
        return cropped(b.move_axis(sums, 0, 1), weight)

    return _wanted(mask, of_input, of_weight, lambda: _sum_over_others(b, gradient, range(1, 2)))


def _of_standardized(b: Builder, gradient: Value, y: Value, inverse: Value, axes: range) -> Value:
    """`y` is the standardized input, and `inverse` the inverse of its deviation."""
    return (gradient - c.mean(b, gradient, axes) - y * c.mean(b, gradient * y, axes)) * inverse


@handles("native_layer_norm_backward")
def layer_norm(
    b: Builder,
    gradient: Value,
    x: Value,
    shape: Ints,
    mean: Value,
    inverse: Value,
    gain: Value | None,
    bias: Value | None,
    mask: list[bool],
) -> Gradients:
    axes, y = last_axes(x, shape), (x - mean) * inverse
    return _wanted(
        mask,
        lambda: _of_standardized(
            b, gradient if gain is None else gradient * gain, y, inverse, axes
        ),
        lambda: _sum_over_others(b, gradient * y, axes),
        lambda: _sum_over_others(b, gradient, axes),
    )


@handles("native_group_norm_backward")
def group_norm(
    b: Builder,
    gradient: Value,
    x: Value,
    mean: Value,
    inverse: Value,
    gain: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    mask: list[bool],
) -> Gradients:
    require(groups > 0, f"there cannot be {groups} groups")

    def grouped(each: Value) -> Value:
        return b.reshape(each, (batch, groups, channels * pixels // groups))

    inverse = b.unsqueeze(inverse, -1)
    y = (grouped(x) - b.unsqueeze(mean, -1)) * inverse
    scaled = grouped(c.scale_and_shift(b, gradient, gain, None, 1))
    return _wanted(
        mask,
        lambda: b.reshape(_of_standardized(b, scaled, y, inverse, range(2, 3)), x.shape),
        lambda: _sum_over_others(b, gradient * b.reshape(y, x.shape), range(1, 2)),
        lambda: _sum_over_others(b, gradient, range(1, 2)),
    )
