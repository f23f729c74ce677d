"""Results whose sizes depend on values."""

import math
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_dtype, normalize_axis
from netkiln.dialect.scope import Scope
from netkiln.dialect.size_folding import MOST_SIZES, known_elements
from netkiln.importers.compositions.formulas import floor_divide
from netkiln.importers.compositions.indexing import top_k
from netkiln.importers.compositions.shapes import axis_or_flattened
from netkiln.support import (
    Kind,
    is_fixed,
    is_float,
    maximum,
    minimum,
    provably,
    require,
    require_all,
)
from netkiln.support.dtypes import accumulator_dtype
from netkiln.support.limits import unrolled


def known_integer(x: Value) -> int | None:
    """As a size, unless it depends on a tensor's values."""
    common_dtype(x, kinds=Kind.INTEGER)
    require(x.size == 1, f"expected one number, not {x}")
    return known_elements(x)[0] if is_fixed(x.size) else None


def measured(b: Builder, count: Value, most: int | None = None) -> int:
    """One integer as a size. It counts as 0 if it is negative, and as `most` if it is above."""
    if (known := known_integer(count)) is None:
        return Scope.current().measure(b, count, most)
    return maximum(known if most is None else minimum(known, most), 0)


def integers(b: Builder, x: Value, *, signed: bool = True) -> list[int]:
    """Its elements as sizes, of which only the unknown are measured."""
    if x.is_symbolic or b.computed(x) is not None:
        return b.known_sizes(x)
    common_dtype(x, kinds=Kind.INTEGER)
    require(is_fixed(x.size) and x.size <= MOST_SIZES, f"{x} has too many numbers to be sizes")
    flat = b.cast(b.reshape(x, [x.size]), np.int64)

    def read(at: int) -> int:
        number = b.slice(flat, 0, at, at + 1)
        if signed:
            return measured(b, number) - measured(b, -number)
        return measured(b, b.check(number, number >= 0, "a size is negative"))

    return [read(at) if known is None else known for at, known in enumerate(known_elements(x))]


def measured_shape(b: Builder, x: Value, shape: Value, *, keeps_zeros: bool) -> list[int]:
    """For a reshape. The run resolves a -1, and a 0 if that keeps the size of `x`."""
    known, sizes = known_elements(shape), b.cast(b.reshape(shape, [shape.size]), np.int64)
    if keeps_zeros:
        own = [*x.shape, *[0] * len(known)][: len(known)]
        sizes = b.select(b.equal(sizes, 0), b.constant(own, np.int64), sizes)
        known = [a if provably(size == 0) else size for size, a in zip(known, own, strict=True)]
    if not any(provably(size == -1) for size in known):
        others = b.maximum(-b.reduce("product", sizes, [0]), 1)
        sizes = b.select(b.equal(sizes, -1), b.emit(ops.Div(*b.aligned(x.size, others))), sizes)
    return [
        integers(b, b.slice(sizes, 0, at, at + 1), signed=False)[0] if size is None else size
        for at, size in enumerate(known)
    ]


def measured_range(b: Builder, start: Value, stop: Value, step: Value) -> Value:
    """As `np.arange`, for three numbers of one type."""
    dtype = common_dtype(start, stop, step, kinds=Kind.NUMBER)
    wide = accumulator_dtype(dtype) if is_float(dtype) else np.dtype(np.int64)
    start, stop, step = (b.cast(b.reshape(x, ()), wide) for x in (start, stop, step))
    step = b.check(step, b.not_equal(step, 0), "a step cannot be zero")
    if is_float(dtype):
        count = b.cast(b.clamp(b.ceil((stop - start) / step), 0, 2**31), np.int64)
    else:
        count = -floor_divide(b, start - stop, step)
    length = measured(b, b.select(b.equal(step, 0), b.constant(0, np.int64), count))
    return b.cast(b.cast(b.iota(length), wide) * step + start, dtype)


def true_positions(b: Builder, mask: Value) -> Value:
    """In the flattened mask, as int64."""
    if (known := b.computed(mask)) is not None:
        return b.constant(np.flatnonzero(known), np.int64)
    if provably(mask.size == 0):
        return b.constant([], np.int64)
    flat = b.reshape(b.cast(mask, bool), [mask.size])
    count = b.reduce("sum", b.cast(flat, np.int32), [0])
    return b.emit(ops.Nonzero(flat, measured(b, count, mask.size)))


def nonzero(b: Builder, x: Value) -> Value:
    """A row of coordinates for each axis."""
    flat = true_positions(b, x)
    if not x.rank:
        return b.full((0, flat.size), 0, np.int64)

    def coordinate(axis: int) -> Value:
        stride, extent = (maximum(n, 1) for n in (math.prod(x.shape[axis + 1 :]), x.shape[axis]))
        passed = flat if axis == x.rank - 1 else b.emit(ops.Div(*b.aligned(flat, stride)))
        return b.emit(ops.Rem(*b.aligned(passed, extent))) if axis else passed

    return b.stack(list(map(coordinate, range(x.rank))), 0)


def compress(b: Builder, x: Value, mask: Value, axis: int) -> Value:
    """The entries along an axis at which a mask, no longer than that, is true."""
    axis = normalize_axis(axis, x.rank)
    require(mask.size <= x.shape[axis], f"the mask {mask} is longer than axis {axis} of {x}")
    return b.gather(x, true_positions(b, mask), axis)


def repeat_positions(b: Builder, counts: Value) -> Value:
    """Each position in a vector of counts, that many times."""
    counts = b.cast(counts, np.int64)
    counts = b.check(counts, counts >= 0, "a count is negative")
    total = measured(b, b.reduce("sum", counts, [0]))
    ones = b.full(counts.shape, 1, np.int64)
    return b.cumsum(b.scatter(b.full((total,), 0, np.int64), b.cumsum(counts), ones, "sum"))


def rows_like(b: Builder, stack: Value, row: Value) -> Value:
    """A stack that `row` can join. One without rows takes any shape."""
    problem, (count, *shape) = f"{row} cannot join the stack {stack}", stack.shape
    require(len(shape) == row.rank, problem)
    require_all((count * (a - b) == 0 for a, b in zip(shape, row.shape, strict=True)), problem)
    return b.reshape(stack, (count, *row.shape))


class Unique(NamedTuple):
    values: Value
    first: Value  # where each first appears
    inverse: Value  # which of them each entry is
    counts: Value


def unique(b: Builder, x: Value, axis: int | None = None, *, ascending: bool = True) -> Unique:
    """The distinct entries along an axis, or elements: ascending, or in order of appearance."""
    x, axis = axis_or_flattened(b, x, axis)
    rows = b.move_axis(x, axis, 0)
    extent, width = rows.shape[0], math.prod(rows.shape[1:])
    rows = b.reshape(b.cast(rows, np.uint8) if x.dtype == bool else rows, (extent, width))
    order = b.iota(extent)
    for column in reversed(unrolled(width)):  # each sort is stable
        keys = b.gather(b.reshape(b.slice(rows, 1, column, column + 1), [extent]), order)
        order = b.gather(order, _sorting(b, keys))
    ordered, places = b.gather(rows, order), b.iota(extent)
    differs = b.cast(b.not_equal(ordered, b.gather(ordered, places - 1)), np.int32)
    is_new = (b.reduce("max", differs, [1], keep=False) > 0) | b.equal(places, 0)
    starts = true_positions(b, is_new)
    ends = b.slice(b.concat([starts, b.constant([extent], np.int64)], 0), 0, 1, starts.size + 1)
    first, counts = b.gather(order, starts), ends - starts
    inverse = b.scatter(places, order, b.cumsum(b.cast(is_new, np.int64)) - 1, "replace")
    if not ascending:
        by_appearance, numbers = _sorting(b, first), b.iota(first.size)
        first, counts = (b.gather(each, by_appearance) for each in (first, counts))
        inverse = b.gather(b.scatter(numbers, by_appearance, numbers, "replace"), inverse)
    return Unique(b.gather(x, first, axis), first, inverse, counts)


def _sorting(b: Builder, keys: Value) -> Value:
    return top_k(b, keys, 0, keys.size, largest=False)[1]
