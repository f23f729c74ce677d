"""tract's shape arithmetic, look-ups and updates."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln._errors import require
from netkiln.dialect import Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions
from netkiln.importers.nnef.arguments import Ints, convert
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.shapes import gather
from netkiln.importers.nnef.registry import operation

Reduction: TypeAlias = Literal["none", "add"]

_COMBINE: dict[Reduction, ops.Combination] = {"none": "replace", "add": "sum"}
_LONGEST_RANGE = 1 << 28


@operation
def tract_core_shape_of(b: NnefBuilder, input: Value) -> Value:
    return b.constant(input.shape, np.int64)


@operation
def tract_core_range(b: NnefBuilder, start: Value, end: Value, step: Value) -> Value:
    ends = b.unified(start, end, step)
    first, last, stride = (convert(b, value, float) for value in ends)
    require(stride and abs((last - first) / stride) <= _LONGEST_RANGE, "the range is too long")
    return b.constant(np.arange(first, last, stride), ends[0].dtype)


@operation
def tract_core_broadcast(b: NnefBuilder, input: Value, shape: Ints) -> Value:
    return b.broadcast(input, shape)


@operation
def tract_core_downsample(
    b: NnefBuilder, input: Value, axis: int, stride: int, modulo: int = 0
) -> Value:
    require(stride and modulo >= 0, "the stride must not be 0, nor modulo negative")
    extent = input.shape[normalize_axis(axis, input.rank)]
    return b.take(input, axis, range(modulo, extent)[::stride])


@operation
def tract_core_trilu(b: NnefBuilder, input: Value, k: int, upper: bool) -> Value:
    require(input.rank >= 2, f"expected matrices, not {input}")
    above = compositions.positions(b, input, -1) - compositions.positions(b, input, -2)
    return b.select(above >= k if upper else above <= k, input, 0)


@operation
def tract_core_topk(
    b: NnefBuilder, input: Value, k: int, axis: int, largest: bool
) -> tuple[Value, Value]:
    axis = normalize_axis(axis, input.rank)
    best = b.emit(ops.TopK(input, axis, k, largest))
    places = compositions.flat_positions(b, best, axis, input.shape)
    return b.gather(b.reshape(input, [input.size]), places), best


def _integers(b: NnefBuilder, indices: Value) -> Value:
    """tract writes small tensors of any type as floats."""
    return b.cast(indices, np.int64)


@operation
def tract_core_gather(b: NnefBuilder, input: Value, indices: Value, axis: int) -> Value:
    return gather(b, input, _integers(b, indices), axis)


@operation
def tract_core_gather_elements(b: NnefBuilder, input: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, input.rank)
    return compositions.gather_elements(b, input, _integers(b, indices), axis)


@operation
def tract_core_gather_nd(b: NnefBuilder, input: Value, indices: Value, batch_dims: int) -> Value:
    return compositions.gather_nd(b, input, _integers(b, indices), batch_dims)


@operation
def tract_core_scatter_elements(
    b: NnefBuilder,
    input: Value,
    indices: Value,
    updates: Value,
    axis: int,
    reduction: Reduction = "none",
) -> Value:
    (input, updates), axis = b.unified(input, updates), normalize_axis(axis, input.rank)
    places = _integers(b, indices)
    return compositions.scatter_elements(b, input, places, updates, axis, _COMBINE[reduction])


@operation
def tract_core_scatter_nd(
    b: NnefBuilder, input: Value, indices: Value, updates: Value, reduction: Reduction = "none"
) -> Value:
    input, updates = b.unified(input, updates)
    return compositions.scatter_nd(b, input, _integers(b, indices), updates, _COMBINE[reduction])
