"""Look-ups and updates at int64 positions."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value, Window, ops
from netkiln.dialect.ops.checks import common_dtype, common_shape, with_size
from netkiln.dialect.ranges import range_of
from netkiln.dialect.spans import Span
from netkiln.importers.compositions.formulas import total
from netkiln.support import (
    Array,
    Kind,
    Shape,
    is_fixed,
    is_float,
    maximum,
    minimum,
    possibly,
    provably,
    require,
    require_all,
)
from netkiln.support.dtypes import signed_dtype
from netkiln.support.limits import check_computed
from netkiln.support.sizes import indicator


def counting(count: int, dtype: DTypeLike = np.int64) -> Array:
    """`np.arange`, for a count that a model may choose freely."""
    check_computed(count)
    return np.arange(max(count, 0), dtype=dtype)


def arange(b: Builder, start: Any, stop: Any, step: Any, dtype: DTypeLike) -> Value:
    """The ends may be sizes."""
    if is_fixed(start, stop):
        return b.constant(stepping(start, stop, step).astype(dtype))
    start, stop, step = (int(x) if is_fixed(x) and x == int(x) else x for x in (start, stop, step))
    require(step, "a step cannot be zero")
    return b.cast(b.iota(Span.between(start, stop, step).length) * step + start, dtype)


def stepping(start: float, stop: float, step: float) -> Array:
    """Exact for integers, which `np.arange` counts in floats."""
    bounds = start, stop, step
    require(step and all(map(math.isfinite, bounds)), f"{bounds} are no range")
    is_whole = all(isinstance(bound, int) for bound in bounds)
    count = -((start - stop) // step) if is_whole else (stop - start) / step
    check_computed(count)
    return start + counting(math.ceil(max(count, 0))) * step


def positions(b: Builder, x: Value, axis: int) -> Value:
    """Each element's int64 position along an axis, shaped to broadcast against `x`."""
    return b.along(b.iota(x.shape[axis]), axis, x.rank)


def flat_positions(b: Builder, indices: Value, axis: int, shape: Shape) -> Value:
    """Turns int64 positions along one axis of `shape` into positions in the flattened tensor."""
    coordinates = (indices if at == axis else positions(b, indices, at) for at in range(len(shape)))
    return total(x * math.prod(shape[at + 1 :]) for at, x in enumerate(coordinates))


def gather_batched(b: Builder, table: Value, indices: Value, axis: int) -> Value:
    """A gather in which the axes before `axis` are shared by the table and its int64 indices."""
    if not axis:
        return b.gather(table, indices)
    batch, extent = table.shape[:axis], table.shape[axis]
    common_shape(indices.shape[:axis], batch, f"{indices} and {table} differ before axis {axis}")
    firsts = b.reshape(b.iota(math.prod(batch)), batch + (1,) * (indices.rank - axis)) * extent
    rows = b.reshape(table, (math.prod(batch) * extent, *table.shape[axis + 1 :]))
    return b.gather(rows, indices + firsts)


def channel_shuffle(b: Builder, x: Value, groups: int, axis: int) -> Value:
    """A gather, because unlike a reshape that can inherit any layout."""
    return b.gather(x, counting(x.shape[axis]).reshape(groups, -1).T.ravel(), axis)


def checked_indices(b: Builder, indices: Value, extent: int, *, wrap: bool = True) -> Value:
    """An index out of range fails the run. With `wrap`, a negative one counts from the end."""
    common_dtype(indices, kinds=Kind.INTEGER)
    indices, problem = (
        b.cast(indices, np.int64),
        f"an index is out of range for an axis of {extent}",
    )
    if (known := indices.as_sizes) and not is_fixed(extent, *known):
        for position in known:
            require_all([position >= -extent * wrap, position < extent], problem)
        return b.sizes([at + extent * indicator(at < 0) for at in known], indices.spec)
    bounds = range_of(indices)
    if bounds and provably(bounds.low >= 0):
        is_inside = provably(bounds.high < maximum(extent, 1))
        if is_inside and possibly(extent > 0):
            require(extent >= minimum(indices.size, 1), problem)
            return indices
    elif wrap:
        indices = b.select(indices < 0, indices + extent, indices)
    valid = (indices >= 0) & (indices < extent)
    return b.check(indices, valid, problem)


def _element_positions(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    sizes = zip(with_size(indices.shape, axis), with_size(x.shape, axis), strict=False)
    require_all(
        [indices.rank == x.rank, *(used <= size for used, size in sizes)],
        f"the indices {indices} do not fit {x}",
    )
    return flat_positions(b, checked_indices(b, indices, x.shape[axis]), axis, x.shape)


def _whole_rows(b: Builder, x: Value, indices: Value, axis: int) -> Value | None:
    """The positions along the first axis, if they were only expanded to the rows' shape."""
    op = indices.producer
    if axis or not isinstance(op, ops.Broadcast) or indices.rank != x.rank:
        return None
    sizes = zip(op.input.shape[1:], indices.shape[1:], x.shape[1:], strict=True)
    if not all(provably(one == 1) and provably(own == other) for one, own, other in sizes):
        return None
    rows = b.broadcast(b.reshape(op.input, op.input.shape[:1]), indices.shape[:1])
    return checked_indices(b, rows, x.shape[0])


def gather_elements(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """`result[i, j] = x[indices[i, j], j]` for axis 0."""
    if (rows := _whole_rows(b, x, indices, axis)) is not None:
        return b.gather(x, rows)
    return b.gather(b.reshape(x, [x.size]), _element_positions(b, x, indices, axis))


def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, axis: int, combine: ops.Combination
) -> Value:
    """The reverse of `gather_elements`."""
    common_shape(indices.shape, updates.shape, f"{indices} and {updates} differ in shape")
    if (rows := _whole_rows(b, x, indices, axis)) is not None:
        return b.scatter(x, rows, updates, combine)
    operands = x, _element_positions(b, x, indices, axis), updates
    target, places, values = (b.reshape(value, [value.size]) for value in operands)
    return b.reshape(b.scatter(target, places, values, combine), x.shape)


def _as_rows(
    b: Builder, x: Value, coordinates: Value, batch_rank: int, *, wrap: bool = True
) -> tuple[Value, Value]:
    """`x` with the axes that the coordinates index as one, and the positions along that."""
    depth = coordinates.shape[-1] if coordinates.rank > batch_rank >= 0 else 0
    require(0 < depth <= x.rank - batch_rank, f"{coordinates} are no coordinates in {x}")
    indexed = x.shape[batch_rank : batch_rank + depth]
    columns = (_column(b, coordinates, at) for at in range(depth))
    flat = total(
        checked_indices(b, column, indexed[at], wrap=wrap) * math.prod(indexed[at + 1 :])
        for at, column in enumerate(columns)
    )
    rows = b.reshape(x, (*x.shape[:batch_rank], math.prod(indexed), *x.shape[batch_rank + depth :]))
    return rows, b.reshape(flat, coordinates.shape[:-1])


def _column(b: Builder, x: Value, at: int) -> Value:
    """A slice of the last axis. If `x` was stacked, it is the part itself, whose range is known."""
    wanted, axis, whole = (*x.shape[:-1], 1), x.rank - 1, x
    while True:
        match whole.producer:
            case ops.Transpose(earlier, [1, 0]):
                whole, axis = earlier, 1 - axis
            case ops.Concat(lhs, rhs, joined) if joined == axis and is_fixed(lhs.shape[axis]):
                whole, at = (lhs, at) if at < lhs.shape[axis] else (rhs, at - lhs.shape[axis])
            case _:
                return b.reshape(b.slice(whole, axis, at, at + 1), wanted)


def gather_nd(
    b: Builder, x: Value, coordinates: Value, batch_rank: int = 0, *, wrap: bool = True
) -> Value:
    """The last axis of `coordinates` indexes the axes of `x` that follow the shared batch axes."""
    return gather_batched(b, *_as_rows(b, x, coordinates, batch_rank, wrap=wrap), batch_rank)


def scatter_nd(
    b: Builder, x: Value, coordinates: Value, updates: Value, combine: ops.Combination
) -> Value:
    """The reverse of `gather_nd`."""
    rows, places = _as_rows(b, x, coordinates, 0)
    expected = places.shape + rows.shape[1:]
    common_shape(
        updates.shape, expected, f"the updates must have the shape {expected}, not {updates}"
    )
    updates = b.reshape(updates, (places.size, *rows.shape[1:]))
    return b.reshape(b.scatter(rows, b.reshape(places, [places.size]), updates, combine), x.shape)


def triangle(b: Builder, x: Value, diagonal: int, *, upper: bool) -> Value:
    """Zeroes what lies beyond a diagonal of each matrix."""
    require(x.rank >= 2, f"expected matrices, not {x}")
    offsets = positions(b, x, -1) - positions(b, x, -2)
    return b.select(offsets >= diagonal if upper else offsets <= diagonal, x, 0)


def identity(b: Builder, rows: int, columns: int, dtype: DTypeLike, diagonal: int = 0) -> Value:
    """Ones on a diagonal, and zeros elsewhere."""
    return b.cast(b.equal(b.iota(columns) - b.unsqueeze(b.iota(rows), 1), diagonal), dtype)


def top_k(b: Builder, x: Value, axis: int, k: int, *, largest: bool) -> tuple[Value, Value]:
    """The elements and their positions. NaN is the largest number."""
    if provably(k == 0):
        nothing = b.slice(x, axis, 0, 0)
        return nothing, b.cast(nothing, np.int64)
    keys = x
    if is_float(x.dtype) and not largest:  # the op picks NaN first in either direction
        sizes = b.bitcast(b.abs(x), signed_dtype(x.dtype))  # ordered alike, NaN above infinity
        keys = b.select(x < 0, -sizes, sizes)
    best = b.emit(ops.TopK(keys, axis, k, largest))
    return b.gather(b.reshape(x, [x.size]), flat_positions(b, best, axis, x.shape)), best


def columns_to_image(b: Builder, x: Value, window: Window, image: Shape) -> Value:
    """Blocks that overlap add up, and the scatter drops what falls on the padding."""
    block, rank, problem = (
        window.size,
        window.rank,
        f"{x} are no blocks of {window.size} in {image}",
    )
    require(x.rank == 3 and len(image) == rank, problem)
    taps, pixels = math.prod(block), math.prod(image)
    counts = window.output_shape(image)
    require(x.shape[1] % taps == 0, problem)
    require(x.shape[2] == math.prod(counts), problem)
    places, is_inside = b.constant(0, np.int64), b.constant(True)
    for at, (axis, extent) in enumerate(zip(window.axes, image, strict=True)):
        tap, position = (
            b.along(b.iota(n), a, 2 * rank) for n, a in ((block[at], at), (counts[at], rank + at))
        )
        cells = axis.input_at(position, tap)
        places, is_inside = places * extent + cells, is_inside & (cells >= 0) & (cells < extent)
    places = b.reshape(b.select(is_inside, places, -1), [places.size])
    channels = x.shape[0], x.shape[1] // taps
    updates = b.move_axis(b.reshape(x, (math.prod(channels), places.size)), 0, 1)
    sums = b.scatter(b.full((pixels, math.prod(channels)), 0, x.dtype), places, updates, "sum")
    return b.reshape(b.move_axis(sums, 0, 1), (*channels, *image))
