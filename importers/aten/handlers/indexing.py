"""Look-ups and updates by index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.layout import inverse
from netkiln.dialect.ops.checks import common_shape, is_one, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Operand, Scalar
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.arithmetic import scaled
from netkiln.importers.aten.handlers.selection import coordinates
from netkiln.importers.aten.promotion import converted
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions.selection import measured
from netkiln.support import provably, require


@handles("index_select")
def index_select(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    extent = x.shape[normalize_axis(axis, x.rank)]
    return b.gather(x, c.checked_indices(b, b.with_rank(indices, 1), extent, wrap=False), axis)


@handles("gather")
def gather(b: Builder, x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Value:
    return c.gather_elements(b, x, indices, normalize_axis(axis, x.rank))


@handles("scatter scatter_add")
def scatter(b: AtenBuilder, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    updates = converted(b, source, x.dtype)
    for at, size in enumerate(indices.shape[: updates.rank]):
        updates = b.slice(updates, at, 0, size)
    updates, axis = b.broadcast(updates, indices.shape), normalize_axis(axis, x.rank)
    combine: ops.Combination = "replace" if b.operator == "scatter" else "sum"
    return c.scatter_elements(b, x, indices, updates, axis, combine)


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
