"""Masks, and other results whose sizes depend on values."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions import selection
from netkiln.support import require


@handles("nonzero argwhere")
def nonzero(b: Builder, x: Value) -> Value:
    return b.transpose(selection.nonzero(b, x), [1, 0])


@handles("where nonzero_numpy")
def coordinates(b: Builder, x: Value) -> list[Value]:
    if x.rank <= 1:
        return [selection.true_positions(b, x)]
    rows = selection.nonzero(b, x)
    return [c.pick(b, rows, 0, axis) for axis in range(x.rank)]


@handles("count_nonzero")
def count_nonzero(b: Builder, x: Value, axes: int | Ints | None = None) -> Value:
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return b.reduce("sum", b.cast(b.cast(x, bool), np.int64), listed, keep=False)


def _flattened_alike(b: Builder, x: Value, mask: Value) -> tuple[Value, Value]:
    require(mask.dtype == bool, f"the mask must be of booleans, not {mask}")
    shape = broadcast_shape(*(b.with_rank(v, max(x.rank, mask.rank)).shape for v in (x, mask)))
    x, mask = (b.broadcast(v, shape) for v in (x, mask))
    return x, b.reshape(mask, [mask.size])


@handles("masked_select")
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    x, mask = _flattened_alike(b, x, mask)
    return selection.compress(b, b.reshape(x, [x.size]), mask, 0)


@handles("masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    x, mask = _flattened_alike(b, x, mask)
    taken = b.cumsum(b.cast(mask, np.int64))
    taken = b.check(taken, taken <= source.size, f"the mask needs more elements than {source} has")
    supply = b.pad_axis(b.reshape(source, [source.size]), 0, 1, 0)
    return b.reshape(b.select(mask, b.gather(supply, taken), b.reshape(x, [x.size])), x.shape)


@handles("_unique2")
def unique(b: Builder, x: Value, *_: bool) -> tuple[Value, Value, Value]:
    """PyTorch sorts whether it is asked to or not."""
    found = selection.unique(b, x)
    return found.values, b.reshape(found.inverse, x.shape), found.counts


@handles("_unique")
def unique_without_counts(b: Builder, x: Value, *_: bool) -> tuple[Value, Value]:
    return unique(b, x)[:2]


@handles("unique_dim")
def unique_along(b: Builder, x: Value, axis: int, *_: bool) -> tuple[Value, Value, Value]:
    found = selection.unique(b, x, normalize_axis(axis, x.rank))
    return found.values, found.inverse, found.counts


@handles("unique_consecutive")
def unique_consecutive(
    b: Builder, x: Value, gives_inverse: bool, gives_counts: bool, axis: int | None
) -> tuple[Value, Value, Value]:
    if axis is None:
        values, inverse, counts = unique_consecutive(b, b.reshape(x, [x.size]), True, True, 0)
        return values, b.reshape(inverse, x.shape), counts
    axis = normalize_axis(axis, x.rank)
    places, others = b.iota(x.shape[axis]), set(range(x.rank)) - {axis}
    differs = b.cast(b.not_equal(x, b.gather(x, places - 1, axis)), np.int32)
    is_new = (b.reduce("sum", differs, others, keep=False) > 0) | b.equal(places, 0)
    starts, inverse = selection.true_positions(b, is_new), b.cumsum(b.cast(is_new, np.int64)) - 1
    zeros, ones = b.full(starts.shape, 0, np.int64), b.full(places.shape, 1, np.int64)
    return b.gather(x, starts, axis), inverse, b.scatter(zeros, inverse, ones, "sum")
