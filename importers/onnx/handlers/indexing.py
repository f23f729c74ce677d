"""Look-ups and updates by index."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.compositions import selection
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import handles
from netkiln.support import is_float, minimum, provably, require
from netkiln.support.dtypes import promote_types

_COMBINATIONS: dict[str, ops.Combination] = {
    "none": "replace",
    "add": "sum",
    "mul": "product",
    "max": "max",
    "min": "min",
}


@handles("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    checked = c.checked_indices(b, indices, x.shape[normalize_axis(axis, x.rank)])
    if checked.rank > 1 or not provably(checked.size == 1) or checked.as_sizes is None:
        return b.gather(x, checked, axis)
    picked = c.pick(b, x, axis, *checked.as_sizes)
    return b.unsqueeze(picked, axis % x.rank) if checked.rank else picked


@handles("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return c.gather_elements(b, x, indices, normalize_axis(axis, x.rank))


@handles("GatherND")
def gather_nd(b: Builder, x: Value, coordinates: Value, *, batch_dims: int = 0) -> Value:
    return c.gather_nd(b, x, coordinates, batch_dims)


@handles("ScatterElements", "Scatter", "ScatterND")
def scatter(
    b: OnnxBuilder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    def put(target: Value, values: Value, combine: ops.Combination) -> Value:
        if b.operator == "ScatterND":
            return c.scatter_nd(b, target, indices, values, combine)
        return c.scatter_elements(b, target, indices, values, normalize_axis(axis, x.rank), combine)

    if reduction != "mean":
        require(reduction in _COMBINATIONS, f"unknown reduction {reduction!r}")
        return put(x, updates, _COMBINATIONS[reduction])
    wide = promote_types(x.dtype, np.float32) if is_float(x.dtype) else np.dtype(np.int64)
    sums = put(b.cast(x, wide), b.cast(updates, wide), "sum")
    counts = put(b.full(x.shape, 1, wide), b.full(updates.shape, 1, wide), "sum")
    return b.cast(sums / counts if is_float(wide) else c.floor_divide(b, sums, counts), x.dtype)


@handles("OneHot", widens_halves=False)
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    require(depth.size == 1, f"expected one number, not {depth}")
    (count,) = selection.integers(b, b.cast(depth, np.int64), signed=False)
    require(values.shape == (2,), f"expected two values, not {values}")
    places = b.unsqueeze(b.cast(indices, np.int64), axis)
    places = b.select(places < 0, places + count, places)
    is_hot = b.equal(places, b.along(b.iota(count), axis, places.rank))
    return b.select(is_hot, b.slice(values, 0, 1, 2), b.slice(values, 0, 0, 1))


@handles("NonZero")
def nonzero(b: Builder, x: Value) -> Value:
    """As in ONNX Runtime, a scalar counts as a vector."""
    if (known := b.computed(x)) is not None:
        return b.constant(np.argwhere(np.atleast_1d(known)).T, np.int64)
    return selection.nonzero(b, b.with_rank(x, max(x.rank, 1)))


@handles("Compress")
def compress(b: Builder, x: Value, mask: Value, *, axis: int | None = None) -> Value:
    """As in ONNX Runtime, what a mask has beyond the axis is ignored."""
    x, axis = c.axis_or_flattened(b, x, axis)
    flat = b.reshape(mask, [mask.size])
    return selection.compress(b, x, b.slice(flat, 0, 0, minimum(flat.size, x.shape[axis])), axis)


@handles("Unique", widens_halves=False)
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    return selection.unique(b, x, axis, ascending=bool(sorted))
