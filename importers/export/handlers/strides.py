"""Operators that look at memory. They mean the strides that the example had."""

import math
from typing import Any

import numpy as np

from netkiln.dialect.layout import inverse
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.strides import Strided
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import CONTIGUOUS_FORMAT, Ints
from netkiln.importers.aten.registry import call
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.layouts import memory_order
from netkiln.importers.export.registry import handles
from netkiln.support import possibly, provably, require, require_all
from netkiln.support.sizes import strict_equality


@handles("aten::as_strided")
def as_strided(
    b: ExportBuilder, x: Tensor, shape: Ints, strides: Ints, offset: int | None
) -> Tensor:
    return _view_of(b, *_memory_of(b, x, offset), shape, strides)


def _memory_of(b: ExportBuilder, x: Tensor, offset: int | None) -> tuple[Tensor, int]:
    """As a flat view, and the position in it that an offset into the storage means."""
    flat, first = b.layouts.storage(x)
    return flat, (b.layouts.of(x).offset if offset is None else offset) - first


def _view_of(b: ExportBuilder, flat: Tensor, start: int, shape: Ints, strides: Ints) -> Tensor:
    require(len(shape) == len(strides), f"the strides {strides} do not fit the sizes {shape}")
    wanted, count = Strided(tuple(shape), tuple(strides)), math.prod(shape)
    if not possibly(count > 0):
        return Tensor(b.full(wanted.shape, 0, flat.spec.dtype))
    last = start + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    bounds = start >= 0, last < flat.spec.size, *(n >= 0 for n in (*shape, *strides))
    require_all(bounds, "it reaches outside the tensor's memory")
    if (order := memory_order(wanted)) is not None:
        cells: Tensor = call(b, "narrow", [flat, 0, start, count])
        return cells.reshaped([shape[at] for at in order], must_alias=True).permuted(inverse(order))
    steps = (b.along(b.iota(n) * strides[at], at, len(shape)) for at, n in enumerate(shape))
    positions = b.reshape(c.total([b.constant(start, np.int64), *steps]), [count])
    return flat.picked(0, positions, are_adjacent=False).reshaped(shape, must_alias=True)


@handles("aten::as_strided_")
def as_strided_in_place(b: ExportBuilder, x: Tensor, *view: Any) -> Tensor:
    x.become(as_strided(b, x, *view))
    return x


@handles("aten::as_strided_copy")
def as_strided_copy(b: ExportBuilder, x: Tensor, *view: Any) -> Tensor:
    return as_strided(b, x, *view).copied()


@handles("aten::as_strided_scatter")
def as_strided_scatter(
    b: ExportBuilder, x: Tensor, source: Tensor, shape: Ints, strides: Ints, offset: int | None
) -> Tensor:
    flat, start = _memory_of(b, x, offset)
    duplicate, layout = flat.copied(), b.layouts.of(x)
    call(b, "copy_", [_view_of(b, duplicate, start, shape, strides), source])
    own_start = _memory_of(b, x, None)[1]
    result = _view_of(b, duplicate, own_start, list(layout.shape), list(layout.strides))
    return Tensor(result.value, has_known_strides=False)


@handles("aten::resize", "aten::resize_")
def resize(b: ExportBuilder, x: Tensor, shape: Ints, memory_format: int | None) -> Tensor:
    """What it adds to the memory is undefined, and here 0."""
    require(not memory_format, "only the contiguous memory format is supported")
    is_in_place, (flat, start) = b.operator.endswith("_"), _memory_of(b, x, None)
    if provably(start + math.prod(shape) <= flat.spec.size):
        result = _view_of(b, flat, start, shape, list(Strided.dense(tuple(shape)).strides))
    else:
        rest = b.slice(flat.value, 0, start, flat.spec.size)
        grown = b.reshape(b.pad_axis(rest, 0, 0, math.prod(shape) - rest.size), shape)
        result = Tensor.possible_view(grown, [x])
    if not is_in_place:
        return result.copied()
    x.become(result)
    return x


@handles("aten::sym_stride")
def stride(b: ExportBuilder, x: Tensor, axis: int) -> int:
    return b.layouts.of(x).strides[normalize_axis(axis, x.rank)]


@handles("aten::sym_storage_offset")
def storage_offset(b: ExportBuilder, x: Tensor) -> int:
    return b.layouts.of(x).offset


@handles("aten::sym_is_contiguous")
def is_contiguous(b: ExportBuilder, x: Tensor, memory_format: int) -> bool:
    is_plain = memory_format == CONTIGUOUS_FORMAT
    order = range(x.rank) if is_plain else [0, *range(2, x.rank), 1]
    with strict_equality(False):
        return len(order) == x.rank and b.layouts.of(x).transposed(order).is_dense
