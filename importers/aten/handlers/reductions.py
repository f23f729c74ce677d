"""Reductions, running sums and sorting."""

import math
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints, Known
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import floating, promoted
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import DType, is_float, is_half, require
from netkiln.support.limits import unrolled

Axes: TypeAlias = int | Ints | None


def _axes(x: Value, axes: Axes) -> Ints:
    """None or an empty list is every axis. A tensor without axes takes 0 and -1."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    normalized = [normalize_axis(axis, max(x.rank, 1)) for axis in listed]
    return normalized if x.rank else []


def _summable(b: Builder, x: Value, dtype: DType | None) -> Value:
    if dtype is None and is_float(x.dtype):
        return x
    return b.cast(x, np.int64 if dtype is None else dtype)


@handles("sum prod mean")
def total_of_all(b: AtenBuilder, x: Value, dtype: DType | None = None) -> Value:
    return total(b, x, None, False, dtype)


@handles("sum prod mean")
def total(b: AtenBuilder, x: Value, axes: Axes, keep: bool, dtype: DType | None = None) -> Value:
    x = _summable(b, x, dtype)
    if b.operator == "mean":
        require(is_float(x.dtype), f"a mean needs floats, not {x}")
        return c.mean(b, x, _axes(x, axes), keep=keep)
    return b.reduce("sum" if b.operator == "sum" else "product", x, _axes(x, axes), keep=keep)


@handles("max min")
def extreme_of_all(b: AtenBuilder, x: Value) -> Value:
    return extreme(b, x)


@handles("amax amin any all")
def extreme(b: AtenBuilder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    kind: ops.Reduction = "max" if b.operator in ("max", "amax", "any") else "min"
    if x.dtype != bool and b.operator not in ("any", "all"):
        return b.reduce(kind, x, _axes(x, axes), keep=keep)
    axes = [] if axes == [] and b.operator in ("any", "all") else _axes(x, axes)
    truths = c.extreme(b, kind, b.cast(x, bool), axes, keep=keep)
    return b.cast(truths, np.uint8) if x.dtype == np.uint8 else truths


@handles("aminmax")
def extremes(b: AtenBuilder, x: Tensor, axis: int | None, keep: bool) -> list[Tensor]:
    return [call(b, kind, [x, axis, keep]) for kind in ("amin", "amax")]


@handles("max min")
def extreme_along(b: AtenBuilder, x: Value, axis: int, keep: bool = False) -> tuple[Value, Value]:
    return extreme(b, x, axis, keep), extreme_position(b, x, axis, keep)


@handles("argmax argmin")
def extreme_position(
    b: AtenBuilder, x: Value, axis: int | None = None, keep: bool = False
) -> Value:
    axes, numbers = _axes(x, axis), b.cast(x, np.uint8) if x.dtype == bool else x
    best = c.extreme_position(b, numbers, axes, largest=b.operator.endswith("max"))
    return b.reduce("max", best, axes, keep=keep)


@handles("var std var_mean std_mean")
def spread_of_all(b: AtenBuilder, x: Value, unbiased: bool = True) -> Value | tuple[Value, Value]:
    return spread(b, x, None, unbiased)


@handles("var std var_mean std_mean")
def spread(
    b: AtenBuilder, x: Value, axes: Ints | None, correction: Known | None, keep: bool = False
) -> Value | tuple[Value, Value]:
    axes = _axes(x, axes)
    offsets, center = c.centered(b, x, axes)
    count = b.constant(math.prod(x.shape[axis] for axis in axes), x.dtype)
    freedom = count - (1 if correction is None else correction)
    variance = b.reduce("sum", offsets * offsets, axes, keep=keep) / b.maximum(freedom, 0)
    result = b.sqrt(variance) if b.operator.startswith("std") else variance
    return (result, b.reshape(center, result.shape)) if "mean" in b.operator else result


@handles("norm")
def norm_of_all(b: Builder, x: Value, order: float | None, dtype: DType) -> Value:
    return norm(b, x, order, None, False, dtype)


@handles("norm linalg_vector_norm")
def norm(
    b: Builder,
    x: Value,
    order: float | None = 2,
    axes: Ints | None = None,
    keep: bool = False,
    dtype: DType | None = None,
) -> Value:
    sizes, axes = b.abs(x if dtype is None else b.cast(x, dtype)), _axes(x, axes)
    order = 2 if order is None else order
    if is_half(sizes.dtype):
        return b.cast(norm(b, sizes, order, axes, keep, np.dtype(np.float32)), sizes.dtype)
    if math.isinf(order):
        return b.reduce("max" if order > 0 else "min", sizes, axes, keep=keep)
    if not order:
        return b.reduce("sum", b.cast(b.not_equal(sizes, 0), sizes.dtype), axes, keep=keep)
    sums = b.reduce("sum", c.power(b, sizes, b.constant(order, sizes.dtype)), axes, keep=keep)
    return c.power(b, sums, b.constant(1 / order, sizes.dtype))


@handles("linalg_norm")
def linalg_norm(
    b: Builder, x: Value, order: float | None, axes: Ints | None, keep: bool, dtype: DType | None
) -> Value:
    require(order is None or len(_axes(x, axes)) == 1, "norms of matrices are not supported")
    return norm(b, x, order, axes, keep, dtype)


@handles("frobenius_norm")
def frobenius_norm(b: Builder, x: Value, axes: Ints, keep: bool = False) -> Value:
    return norm(b, x, 2, axes, keep)


@handles("logsumexp")
def log_sum_exp(b: Builder, x: Value, axes: Ints, keep: bool = False) -> Value:
    return c.log_sum_exp(b, floating(b, x), _axes(x, axes), keep=keep)


@handles("cumsum")
def cumsum(b: Builder, x: Value, axis: int, dtype: DType | None = None) -> Value:
    x = _summable(b, x, dtype)
    return b.cumsum(x, axis) if x.rank else x


@handles("cumprod")
def cumprod(b: Builder, x: Value, axis: int, dtype: DType | None = None) -> Value:
    """Each step doubles the number of factors that an element has."""
    x = _summable(b, x, dtype)
    extent = int(x.shape[normalize_axis(axis, x.rank)]) if x.rank else 1
    for distance in (2**step for step in range(max(extent - 1, 0).bit_length())):
        x *= b.pad_axis(b.slice(x, axis, 0, extent - distance), axis, distance, 0, 1)
    return x


@handles("diff")
def differences(
    b: Builder, x: Value, times: int, axis: int, before: Value | None, after: Value | None
) -> Value:
    if times:
        x = b.concat(promoted(b, *(part for part in (before, x, after) if part is not None)), axis)
    for _ in unrolled(times):
        extent = x.shape[normalize_axis(axis, x.rank)]
        later = b.take(x, axis, Span.sliced(extent, 1, None, 1))
        earlier = b.take(x, axis, Span.sliced(extent, None, -1, 1))
        x = b.not_equal(later, earlier) if x.dtype == bool else later - earlier
    return x


@handles("topk")
def top_k(
    b: Builder, x: Value, k: int, axis: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Value, Value]:
    if not x.rank:
        return x, b.constant(0, np.int64)
    return c.top_k(b, x, normalize_axis(axis, x.rank), k, largest=largest)


@handles("sort argsort")
def sort(b: AtenBuilder, x: Value, axis: int, descending: bool) -> Value | tuple[Value, Value]:
    both = top_k(b, x, x.shape[normalize_axis(axis, x.rank)] if x.rank else 1, axis, descending)
    return both if b.operator == "sort" else both[1]


@handles("sort argsort")
def stable_sort(
    b: AtenBuilder, x: Value, stable: bool | None, axis: int, descending: bool
) -> Value | tuple[Value, Value]:
    return sort(b, x, axis, descending)
