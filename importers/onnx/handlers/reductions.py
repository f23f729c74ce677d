"""Reductions, running sums and extremes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import integers
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles, handles_each
from netkiln.support import is_integer, require
from netkiln.support.dtypes import widest_dtype

_REDUCTIONS: dict[str, c.Reducer] = {
    **c.REDUCTIONS,
    "ReduceLogSum": lambda b, x, axes: b.log(b.reduce("sum", x, axes)),
    "ReduceLogSumExp": partial(c.log_sum_exp, keep=True),
}
_IRRATIONAL = "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"


def _kept(b: Builder, y: Value, axes: Sequence[int], keepdims: int) -> Value:
    return y if keepdims else c.squeeze(b, y, axes)


@handles_each(_REDUCTIONS)
def reduce(
    reducer: c.Reducer,
    b: OnnxBuilder,
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Value:
    listed = axes or range(0 if noop_with_empty_axes else x.rank)
    axes = sorted({normalize_axis(axis, x.rank) for axis in listed})
    wide = x
    if is_integer(x.dtype) and b.operator in ("ReduceMean", *_IRRATIONAL):
        # A step may leave the integers' type, although the result does not.
        wide = b.cast(x, np.float64 if b.operator in _IRRATIONAL else widest_dtype(x.dtype))
    return _kept(b, b.cast(reducer(b, wide, axes), x.dtype), axes, keepdims)


@handles("ArgMax", "ArgMin")
def extreme_position(
    b: OnnxBuilder, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    axis = normalize_axis(axis, x.rank)
    search = partial(c.extreme_position, b, axes=[axis], largest=b.operator == "ArgMax")
    if select_last_index:
        return _kept(b, x.shape[axis] - 1 - search(_reversed(b, x, axis)), [axis], keepdims)
    return _kept(b, search(x), [axis], keepdims)


def _reversed(b: Builder, x: Value, axis: int) -> Value:
    return b.take(x, axis, Span.sliced(x.shape[axis], None, None, -1))


@handles("CumSum")
def cumsum(b: Builder, x: Value, axis: int, *, exclusive: int, reverse: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    sums = b.cumsum(_reversed(b, x, axis) if reverse else x, axis)
    if exclusive:
        sums = b.slice(b.pad_axis(sums, axis, 1, 0), axis, 0, x.shape[axis])
    return _reversed(b, sums, axis) if reverse else sums


@handles("TopK")
def top_k(
    b: Builder, x: Value, k: Value | int, *, axis: int, largest: int = 1
) -> tuple[Value, Value]:
    if isinstance(k, Value):
        require(k.size == 1, f"expected one number, not {k}")
        (k,) = integers(b, k, signed=False)
    return c.top_k(b, x, normalize_axis(axis, x.rank), k, largest=bool(largest))
