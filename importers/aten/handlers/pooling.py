"""Pooling."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

from netkiln.dialect import Value, Window
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.images import on_batch, per_axis
from netkiln.importers.aten.registry import handles
from netkiln.importers.unavailable import Unavailable

Sizes: TypeAlias = int | Ints


def spatial_rank(b: AtenBuilder) -> int:
    """The digit in the operator's name."""
    return int(next(filter(str.isdigit, b.operator)))


def in_ranks(*patterns: str) -> str:
    return " ".join(pattern.format(rank) for pattern in patterns for rank in (1, 2, 3))


def window_of(rank: int, size: Sizes, strides: Sizes, dilations: Sizes, padding: Sizes) -> Window:
    return Window(
        *(per_axis(x, rank) for x in (size, strides or size, dilations, padding, padding))
    )


@handles(in_ranks("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    b: AtenBuilder,
    x: Value,
    size: Sizes,
    strides: Sizes = 0,
    padding: Sizes = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
) -> Value | tuple[Value, Value]:
    window = window_of(spatial_rank(b), size, strides, dilations, padding)

    def pooled(function: Callable[..., Value]) -> Value:
        return on_batch(b, x, window.rank, partial(function, b, window=window, ceil_mode=ceil_mode))

    if b.operator.endswith("indices"):
        return pooled(c.max_pool), pooled(c.max_pool_positions)
    return pooled(c.max_pool)


@handles(in_ranks("avg_pool{}d"))
def mean_pool(
    b: AtenBuilder,
    x: Value,
    size: Sizes,
    strides: Sizes = 0,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    window = window_of(spatial_rank(b), size, strides, 1, padding)
    layer = partial(
        c.mean_pool,
        b,
        window=window,
        ceil_mode=ceil_mode,
        counts_padding=counts_padding,
        divisor=divisor,
    )
    return on_batch(b, x, window.rank, layer)


@handles("_adaptive_avg_pool2d _adaptive_avg_pool3d")
@handles(in_ranks("adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def adaptive_pool(b: AtenBuilder, x: Value, size: Sizes) -> Value | tuple[Value, Unavailable]:
    image = per_axis(size, spatial_rank(b))
    kind: Literal["max", "mean"] = "max" if "max" in b.operator else "mean"
    y = on_batch(b, x, len(image), partial(c.adaptive_pool, b, kind, image=image))
    positions = Unavailable("the indices of an adaptive pool are not supported")
    return y if kind == "mean" else (y, positions)
