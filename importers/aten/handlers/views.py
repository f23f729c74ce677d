"""Views, which share their source's memory."""

import itertools
import math
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import broadcast_shape, normalize_axis, settles_to_one, with_size
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Integer, Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, converted
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions.selection import measured
from netkiln.support import NetkilnError, maximum, minimum, provably, require, require_all
from netkiln.support.limits import MOST_EXTENT, check_computed, unrolled
from netkiln.support.sizes import indicator

_INDEX = np.dtype(np.int64)


@handles("view _unsafe_view")
def view(b: Builder, x: Tensor, shape: Ints) -> Tensor:
    return x.reshaped(shape, must_alias=True)


@handles("reshape")
def reshape(b: Builder, x: Tensor, shape: Ints) -> Tensor:
    return x.reshaped(shape)


@handles("view_as reshape_as")
def reshape_as(b: AtenBuilder, x: Tensor, other: Tensor) -> Tensor:
    return x.reshaped(other.shape, must_alias=b.operator == "view_as")


@handles("flatten")
def flatten(b: Builder, x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    start, stop = normalize_axis(first, x.rank or 1), normalize_axis(last, x.rank or 1) + 1
    require(start < stop, f"axis {first} comes after axis {last}")
    if x.rank and start + 1 == stop:
        return x
    return x.reshaped((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@handles("ravel")
def ravel(b: Builder, x: Tensor) -> Tensor:
    return x.contiguous().reshaped([x.spec.size])


@handles("unflatten")
def unflatten(b: Builder, x: Tensor, axis: int, sizes: Ints) -> Tensor:
    return x.reshaped(with_size(x.shape, normalize_axis(axis, x.rank), *sizes), must_alias=True)


@handles("squeeze")
def squeeze(b: Builder, x: Tensor, axes: int | Ints | None = None) -> Tensor:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    dropped = {normalize_axis(axis, x.rank or 1) for axis in listed}
    return x.reshaped(
        n
        for axis, n in enumerate(x.shape)
        if axis not in dropped or not (settles_to_one(n) or n == 1)
    )


@handles("unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.rank + 1)
    return x.reshaped((*x.shape[:axis], 1, *x.shape[axis:]))


@handles("atleast_1d atleast_2d atleast_3d")
def with_least_rank(b: AtenBuilder, x: Tensor | list[Tensor]) -> Any:
    if isinstance(x, list):
        return [with_least_rank(b, each) for each in x]
    for axis in (0, 0, -1)[x.rank : int(b.operator[-2])]:
        x = unsqueeze(b, x, axis)
    return x


@handles("permute")
def permute(b: Builder, x: Tensor, order: Ints) -> Tensor:
    return x.permuted(order)


@handles("transpose swapaxes swapdims mT")
def transpose(b: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    first, second = (normalize_axis(axis, x.rank or 1) for axis in (first, second))
    return x.permuted({first: second, second: first}.get(axis, axis) for axis in range(x.rank))


@handles("t numpy_T")
def reverse_axes(b: Builder, x: Tensor) -> Tensor:
    return x.permuted(reversed(range(x.rank)))


@handles("movedim moveaxis")
def move_axes(b: Builder, x: Tensor, sources: int | Ints, targets: int | Ints) -> Tensor:
    try:
        return x.permuted(np.moveaxis(np.empty(range(x.rank)), sources, targets).shape)
    except ValueError as error:
        raise NetkilnError(f"cannot move the axes {sources} of {x} to {targets}") from error


@handles("squeeze_ unsqueeze_ transpose_ t_")
def view_in_place(b: AtenBuilder, x: Tensor, *arguments: Any) -> Tensor:
    x.become(call(b, f"aten::{b.operator[:-1]}", [x, *arguments]))
    return x


@handles("expand broadcast_to")
def expand(b: Builder, x: Tensor, shape: Ints, implicit: bool = False) -> Tensor:
    require(len(shape) >= x.rank, f"cannot expand {x} to {shape}")
    own = (-1,) * (len(shape) - x.rank) + x.shape
    return x.expanded(
        [old if provably(new == -1) else new for old, new in zip(own, shape, strict=True)]
    )


@handles("expand_as")
def expand_as(b: Builder, x: Tensor, other: Tensor) -> Tensor:
    return x.expanded(other.shape)


@handles("broadcast_tensors")
def broadcast_tensors(b: Builder, tensors: list[Tensor]) -> list[Tensor]:
    return [x.expanded(broadcast_shape(*(t.shape for t in tensors))) for x in tensors]


@handles("meshgrid")
def meshgrid(b: Builder, vectors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = zip(vectors, axes, strict=True)
    shaped = [x.reshaped(with_size((1,) * len(axes), axis, x.spec.size)) for x, axis in lines]
    return broadcast_tensors(b, shaped)


def _extent(x: Tensor, axis: int) -> int:
    return x.shape[normalize_axis(axis, x.rank)]


@handles("slice")
def slice_(
    b: Builder, x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1
) -> Tensor:
    require(step > 0, "a slice's step must be positive")
    return x.sliced(axis, Span.sliced(_extent(x, axis), start, stop, step))


@handles("slice")
def slice_at_run_time(
    b: Builder, x: Tensor, axis: int, start: Integer | None, stop: Integer | None, step: Integer = 1
) -> Tensor:
    """Only the length is measured."""
    extent, stride = _extent(x, axis), converted(b, step, _INDEX)
    stride = b.check(stride, stride > 0, "a slice's step must be positive")
    first, end = (
        b.minimum(b.maximum(_from_start(b, bound, extent), 0), extent)
        for bound in (0 if start is None else start, extent if stop is None else stop)
    )
    most = minimum(extent, _width(start, stop))
    length = measured(b, (end - first + stride - 1) / stride, most)
    return x.picked(axis, b.iota(length) * stride + first, are_adjacent=provably(step == 1))


def _from_start(b: Builder, position: Integer, extent: int) -> Value:
    at = converted(b, position, _INDEX)
    return b.select(at < 0, at + extent, at)


def _width(start: Integer | None, stop: Integer | None) -> int:
    """The `n` of `x[i : i + n]`. An axis broadcasts only if it is known to be at most 1."""
    if isinstance(start, Number) and isinstance(stop, Number):
        match stop.value.producer:
            case ops.Add(base, added) if base.handle == start.value.handle and added.as_sizes:
                return added.as_sizes[0] if provably(added.as_sizes[0] >= 0) else MOST_EXTENT
    return MOST_EXTENT


@handles("narrow")
def narrow(b: AtenBuilder, x: Tensor, axis: int, start: Integer | Value, length: int) -> Tensor:
    first = b.number(start) if isinstance(start, Value) else start  # as tracing writes a size
    extent, problem = _extent(x, axis), f"axis {axis} of {x} has no {length} cells from there on"
    if isinstance(first, Number):
        at = _from_start(b, first, extent)
        return x.picked(
            axis, b.iota(length) + b.check(at, (at >= 0) & (at <= extent - length), problem)
        )
    if isinstance(first, float):
        raise NetkilnError(f"its start is {first}, which is no integer")
    cells = Span(first + extent * indicator(first < 0), length)
    require_all([cells.start >= 0, length >= 0, cells.start + length <= extent], problem)
    return x.sliced(axis, cells)


@handles("select")
def select(b: AtenBuilder, x: Tensor, axis: int, index: int) -> Tensor:
    extent = _extent(x, axis)
    require_all([index >= -extent, index < extent], f"axis {axis} of {x} has no index {index}")
    return squeeze(b, narrow(b, x, axis, index, 1), axis)


@handles("select")
def select_at_run_time(b: Builder, x: Tensor, axis: int, index: Number) -> Tensor:
    position, extent = b.reshape(index.value, [1]), _extent(x, axis)
    if index.below is None or not provably(index.below <= extent):
        position = c.checked_indices(b, position, extent)
    return squeeze(b, x.picked(axis, position), axis)


@handles("unfold")
def unfold(b: Builder, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """PyTorch gives a view, which cannot be written through where its windows overlap."""
    axis, extent = normalize_axis(axis, x.rank), _extent(x, axis)
    require_all(
        [size >= 0, size <= extent, step > 0], f"axis {axis} of {x} has no windows of {size}"
    )
    check_computed(count := (extent - size) // step + 1, size)
    starts, offsets = (b.cast(b.iota(n), np.int32) for n in (count, size))
    cells = b.unsqueeze(starts * step, 1) + offsets
    windows = b.move_axis(b.gather(x.value, cells, axis), axis + 1, -1)
    return Tensor.possible_view(windows, [x], x.encoding)


@handles("diagonal linalg_diagonal")
def diagonal(b: Builder, x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    axes = [normalize_axis(axis, x.rank) for axis in (first, second)]
    matrices = x.permuted([*(axis for axis in range(x.rank) if axis not in axes), *axes])
    *batch, rows, columns = matrices.shape
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(rows - row, columns - column), 0)
    positions = b.iota(length) * (columns + 1) + (row * columns + column)
    flat = matrices.reshaped([*batch, rows * columns], must_alias=True)
    return flat.picked(-1, positions, are_adjacent=False)


@handles("unbind")
def unbind(b: AtenBuilder, x: Tensor, axis: int = 0) -> list[Tensor]:
    return [select(b, x, axis, index) for index in unrolled(_extent(x, axis))]


@handles("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def split(b: Builder, x: Tensor, sizes: int | Ints, axis: int = 0) -> list[Tensor]:
    extent = _extent(x, axis)
    if not isinstance(sizes, list):
        require(sizes > 0 or not extent, f"cannot cut {x} into pieces of {sizes}")
        sizes = [
            min(sizes, extent - at * sizes) for at in unrolled(-(-extent // (sizes or 1)))
        ] or [0]
    return [x.sliced(axis, cells) for cells in c.pieces(extent, sizes)]


@handles("chunk unsafe_chunk")
def chunk(b: Builder, x: Tensor, count: int, axis: int = 0) -> list[Tensor]:
    require(count > 0, f"cannot cut {x} into {count} pieces")
    return split(b, x, -(-_extent(x, axis) // count) or [0 for _ in unrolled(count)], axis)


@handles("tensor_split")
def tensor_split(b: Builder, x: Tensor, cuts: int | Ints, axis: int = 0) -> list[Tensor]:
    if not isinstance(cuts, list):
        require(cuts > 0, f"cannot cut {x} into {cuts} pieces")
        each, more = divmod(_extent(x, axis), cuts)
        return split(b, x, [each + (at < more) for at in unrolled(cuts)], axis)
    return [slice_(b, x, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]
