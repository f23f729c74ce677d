"""Look-ups and updates by index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.layout import inverse
from netkiln.dialect.ops.checks import (
    broadcast_shape,
    common_shape,
    is_one,
    normalize_axis,
    with_size,
)
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Operand, Scalar
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.arithmetic import scaled
from netkiln.importers.aten.handlers.selection import coordinates
from netkiln.importers.aten.promotion import converted
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions.selection import measured
from netkiln.support import is_float, provably, require
from netkiln.support.errors import require_choice

_REDUCTIONS: dict[str, ops.Reduction] = {"amax": "max", "amin": "min"}
_REDUCTIONS |= {"sum": "sum", "add": "sum", "mean": "sum", "prod": "product", "multiply": "product"}


def _with_axis(b: Builder, x: Value) -> Value:
    """PyTorch indexes a tensor without axes as if it had one."""
    return b.with_rank(x, max(x.rank, 1))


@handles("index_select")
def index_select(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    if not x.rank:
        return b.reshape(index_select(b, _with_axis(b, x), axis, indices), ())
    extent = x.shape[normalize_axis(axis, x.rank)]
    return b.gather(x, c.checked_indices(b, b.with_rank(indices, 1), extent, wrap=False), axis)


@handles("gather")
def gather(b: Builder, x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Value:
    if provably(indices.size == 0):
        return b.full(indices.shape, 0, x.dtype)
    x, places = _with_axis(b, x), _with_axis(b, indices)
    return b.reshape(c.gather_elements(b, x, places, normalize_axis(axis, x.rank)), indices.shape)


@handles("take_along_dim")
def take_along(b: Builder, x: Value, indices: Value, axis: int | None) -> Value:
    if axis is None:
        return take_along(b, b.reshape(x, [x.size]), b.reshape(indices, [indices.size]), 0)
    axis = normalize_axis(axis, min(x.rank, indices.rank))
    others = broadcast_shape(*(with_size(each.shape, axis, 1) for each in (x, indices)))
    x, indices = (b.broadcast(v, with_size(others, axis, v.shape[axis])) for v in (x, indices))
    return gather(b, x, axis, indices)


@handles("scatter scatter_add")
def scatter(b: AtenBuilder, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    return _scattered(b, x, axis, indices, source, "replace" if b.operator == "scatter" else "sum")


def _scattered(
    b: Builder, x: Value, axis: int, indices: Value, source: Operand, combine: ops.Combination
) -> Value:
    if provably(indices.size == 0):
        return x
    updates, indices = converted(b, source, x.dtype), _with_axis(b, indices)
    for at, size in enumerate(indices.shape[: updates.rank]):
        updates = b.slice(updates, at, 0, size)
    updates, target = b.broadcast(updates, indices.shape), _with_axis(b, x)
    axis = normalize_axis(axis, target.rank)
    return b.reshape(c.scatter_elements(b, target, indices, updates, axis, combine), x.shape)


@handles("scatter scatter_reduce")
def scatter_reduce(
    b: Builder,
    x: Value,
    axis: int,
    indices: Value,
    source: Operand,
    reduction: str,
    includes_self: bool = True,
) -> Value:
    require_choice(reduction, _REDUCTIONS, "reduction")
    if x.dtype == bool:
        numbers = b.cast(x, np.int32), axis, indices, converted(b, source, np.dtype(np.int32))
        return scatter_reduce(b, *numbers, reduction, includes_self) > 0
    combine = _REDUCTIONS[reduction]
    if not includes_self:  # an extreme may start from any of its own updates
        start = {"sum": 0, "product": 1}.get(combine, source)
        x = _scattered(b, x, axis, indices, start, "replace")
    y = _scattered(b, x, axis, indices, source, combine)
    if reduction != "mean":
        return y
    counts = _scattered(b, b.full(x.shape, includes_self, np.int32), axis, indices, 1, "sum")
    counts = b.cast(b.maximum(counts, 1), x.dtype)
    return y / counts if is_float(x.dtype) else c.floor_divide(b, y, counts)


@handles("index_reduce")
def index_reduce(
    b: Builder, x: Value, axis: int, indices: Value, source: Value, reduction: str, includes: bool
) -> Value:
    source = _with_axis(b, source)
    places = b.broadcast(b.along(indices, axis, source.rank), source.shape)
    return scatter_reduce(b, x, axis, places, source, reduction, includes)


@handles("one_hot")
def one_hot(b: Builder, x: Value, classes: int = -1) -> Value:
    if provably(classes == -1):
        classes = measured(b, b.reduce("max", x, range(x.rank)) + 1)
    checked = c.checked_indices(b, x, classes, wrap=False)
    return b.cast(b.equal(b.unsqueeze(checked, -1), b.iota(classes)), np.int64)


@dataclass(frozen=True)
class _Selection:
    """What tensor indices pick: `places` along the indexed axes, moved to the front as one."""

    order: list[int]
    rows: Value
    places: Value
    position: int  # of the indices' axes in the result

    def result_order(self, rank: int) -> list[int]:
        others = list(range(self.places.rank, rank))
        return [*others[: self.position], *range(self.places.rank), *others[self.position :]]


def _by_axis(b: Builder, x: Value, indices: Sequence[Value | None]) -> dict[int, Value]:
    """A mask stands for the coordinates where it holds."""
    present, axis = dict[int, Value](), 0
    for index in indices:
        is_mask = index is not None and index.dtype in (bool, np.uint8)
        count = index.rank if index is not None and is_mask else 1
        require(axis + count <= x.rank, f"{x} has too few axes for these indices")
        if index is not None and is_mask:
            require(index.rank, problem := f"the mask {index} does not fit {x}")
            common_shape(index.shape, x.shape[axis : axis + count], problem)
            present |= enumerate(coordinates(b, index), axis)
        elif index is not None:
            present[axis] = c.checked_indices(b, index, x.shape[axis])
        axis += count
    require(present, "it has no index")
    return present


def _selection(b: Builder, x: Value, indices: dict[int, Value]) -> _Selection:
    order = [*indices, *(axis for axis in range(x.rank) if axis not in indices)]
    moved, count = b.transpose(x, order), len(indices)
    sizes = moved.shape[:count]
    places = c.total(i * math.prod(sizes[at + 1 :]) for at, i in enumerate(indices.values()))
    are_adjacent = max(indices) - min(indices) < count
    rows = b.reshape(moved, (math.prod(sizes), *moved.shape[count:]))
    return _Selection(order, rows, places, min(indices) if are_adjacent else 0)


@handles("index")
def index(b: Builder, x: Value, indices: list[Value | None]) -> Value:
    by_axis = _by_axis(b, x, indices)
    if len(by_axis) == 1:
        return b.gather(x, by_axis[min(by_axis)], min(by_axis))
    selection = _selection(b, x, by_axis)
    picked = b.gather(selection.rows, selection.places)
    return b.transpose(picked, selection.result_order(picked.rank))


@handles("index_put _index_put_impl")
def index_put(
    b: Builder, x: Value, indices: list[Value | None], source: Value, adds: bool = False, *_: bool
) -> Value:
    source, present = b.cast(source, x.dtype), [at for at, i in enumerate(indices) if i is not None]
    while source.rank and is_one(source.shape[0]):
        source = b.reshape(source, source.shape[1:])
    if len(present) == 1 and (mask := indices[present[0]]) is not None and mask.dtype == bool:
        trailing = x.rank - present[0] - mask.rank
        if source.rank <= trailing:
            mask = b.reshape(mask, mask.shape + (1,) * trailing)
            return b.select(b.broadcast(mask, x.shape), x + source if adds else source, x)
    selection = _selection(b, x, _by_axis(b, x, indices))
    rows, places = selection.rows, selection.places
    picked = places.shape + rows.shape[1:]
    order = selection.result_order(len(picked))
    updates = b.transpose(b.broadcast(source, [picked[axis] for axis in order]), inverse(order))
    updates, places = (
        b.reshape(updates, (places.size, *rows.shape[1:])),
        b.reshape(places, [places.size]),
    )
    written = b.scatter(rows, places, updates, "sum" if adds else "replace")
    moved = b.reshape(written, (x.shape[axis] for axis in selection.order))
    return b.transpose(moved, inverse(selection.order))


@handles("index_add index_copy index_fill")
def index_update(
    b: AtenBuilder, x: Value, axis: int, indices: Value, source: Operand, alpha: Scalar = 1
) -> Value:
    updates = scaled(b, converted(b, source, x.dtype), alpha)
    leading: list[Value | None] = [None] * normalize_axis(axis, x.rank)
    return index_put(b, x, [*leading, indices], updates, b.operator == "index_add")
