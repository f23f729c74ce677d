"""tract's shape arithmetic, look-ups and updates."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints, convert
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.shapes import gather
from netkiln.importers.nnef.registry import operation
from netkiln.support import maximum, require

Reduction: TypeAlias = Literal["none", "add"]

_COMBINE: dict[Reduction, ops.Combination] = {"none": "replace", "add": "sum"}


@operation
def tract_core_shape_of(b: NnefBuilder, input: Value) -> Value:
    return b.constant(input.shape, np.int64)


@operation
def tract_core_range(b: NnefBuilder, start: Value, end: Value, step: Value) -> Value:
    ends = b.unified(start, end, step)
    first, last, stride = (convert(b, value, float) for value in ends)
    return b.constant(c.stepping(first, last, stride), ends[0].dtype)


@operation
def tract_core_broadcast(b: NnefBuilder, input: Value, shape: Ints) -> Value:
    return b.broadcast(input, shape)


@operation
def tract_core_downsample(
    b: NnefBuilder, input: Value, axis: int, stride: int, modulo: int = 0
) -> Value:
    require(stride and modulo >= 0, "the stride must not be 0, nor modulo negative")
    extent = input.shape[normalize_axis(axis, input.rank)]
    start, length, _ = Span.sliced(maximum(extent - modulo, 0), None, None, stride)
    return b.take(input, axis, Span(modulo + start, length, stride))


@operation
def tract_core_trilu(b: NnefBuilder, input: Value, k: int, upper: bool) -> Value:
    return c.triangle(b, input, k, upper=upper)


@operation
def tract_core_topk(
    b: NnefBuilder, input: Value, k: int, axis: int, largest: bool
) -> tuple[Value, Value]:
    return c.top_k(b, input, normalize_axis(axis, input.rank), k, largest=largest)


def _integers(b: NnefBuilder, indices: Value) -> Value:
    """tract writes small tensors of any type as floats."""
    return b.cast(indices, np.int64)


@operation
def tract_core_gather(b: NnefBuilder, input: Value, indices: Value, axis: int) -> Value:
    return gather(b, input, _integers(b, indices), axis)


@operation
def tract_core_gather_elements(b: NnefBuilder, input: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, input.rank)
    return c.gather_elements(b, input, _integers(b, indices), axis)


@operation
def tract_core_gather_nd(b: NnefBuilder, input: Value, indices: Value, batch_dims: int) -> Value:
    return c.gather_nd(b, input, _integers(b, indices), batch_dims)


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
    return c.scatter_elements(b, input, places, updates, axis, _COMBINE[reduction])


@operation
def tract_core_scatter_nd(
    b: NnefBuilder, input: Value, indices: Value, updates: Value, reduction: Reduction = "none"
) -> Value:
    input, updates = b.unified(input, updates)
    return c.scatter_nd(b, input, _integers(b, indices), updates, _COMBINE[reduction])
