"""Reductions, running sums and extremes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles


def _extreme(kind: ops.Reduction, b: Builder, x: Value, axes: Ints) -> Value:
    if x.dtype == bool:
        return b.reduce(kind, b.cast(x, np.uint8), axes) > 0
    return b.reduce(kind, x, axes)


def _euclidean(b: Builder, x: Value, axes: Ints) -> Value:
    squares = b.reduce("sum", x * x, axes)
    return b.cast(b.sqrt(squares if x.dtype.kind == "f" else b.cast(squares, np.float64)), x.dtype)


_REDUCTIONS: dict[str, Callable[[Builder, Value, Ints], Value]] = {
    "ReduceSum": lambda b, x, axes: b.reduce("sum", x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce("product", x, axes),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMin": partial(_extreme, "min"),
    "ReduceMean": c.mean,
    "ReduceL1": lambda b, x, axes: b.reduce("sum", b.abs(x), axes),
    "ReduceL2": _euclidean,
    "ReduceSumSquare": lambda b, x, axes: b.reduce("sum", x * x, axes),
    "ReduceLogSum": lambda b, x, axes: b.log(b.reduce("sum", x, axes)),
    "ReduceLogSumExp": partial(c.log_sum_exp, keep=True),
}


def _kept(b: Builder, y: Value, axes: Sequence[int], keepdims: int) -> Value:
    return y if keepdims else b.reshape(y, (n for at, n in enumerate(y.shape) if at not in axes))


@handles(" ".join(_REDUCTIONS), widens_halves=True)
def reduce(
    b: OnnxBuilder,
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Value:
    listed = axes or range(0 if noop_with_empty_axes else x.rank)
    axes = sorted({normalize_axis(axis, x.rank) for axis in listed})
    return _kept(b, _REDUCTIONS[b.operator](b, x, axes), axes, keepdims)


@handles("ArgMax ArgMin")
def extreme_position(
    b: OnnxBuilder, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    axis = normalize_axis(axis, x.rank)
    search = partial(c.extreme_position, b, axes=[axis], largest=b.operator == "ArgMax")
    if select_last_index:
        return _kept(b, x.shape[axis] - 1 - search(_reversed(b, x, axis)), [axis], keepdims)
    return _kept(b, search(x), [axis], keepdims)


def _reversed(b: Builder, x: Value, axis: int) -> Value:
    return b.take(x, axis, range(x.shape[axis])[::-1])


@handles("CumSum", widens_halves=True)
def cumsum(b: Builder, x: Value, axis: int, *, exclusive: int, reverse: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    sums = b.cumsum(_reversed(b, x, axis) if reverse else x, axis)
    if exclusive:
        sums = b.slice(b.pad_axis(sums, axis, 1, 0), axis, 0, x.shape[axis])
    return _reversed(b, sums, axis) if reverse else sums


@handles("TopK")
def top_k(b: Builder, x: Value, k: int, *, axis: int, largest: int = 1) -> tuple[Value, Value]:
    return c.top_k(b, x, normalize_axis(axis, x.rank), k, largest=bool(largest))
