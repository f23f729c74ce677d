"""Ops whose reads and writes depend on values. Each is defined for any index, however wild."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import check_axis, common_dtype, common_shape, with_size
from netkiln.dialect.ops.reductions import UFUNCS, Reduction, exact_dtype, identity
from netkiln.dialect.value import Value
from netkiln.support import Array, Kind, NetkilnError, TensorSpec, is_fixed, minimum, require
from netkiln.support.dtypes import widest_dtype
from netkiln.support.sizes import Size

Combination: TypeAlias = Literal["replace", Reduction]


class Gather(Op):
    """Looks `indices` up along one axis of a table. An index outside it takes the nearest end."""

    table: Value
    indices: Value
    axis: int

    def infer(self) -> TensorSpec:
        table = self.table
        check_axis(self.axis, table.rank)
        common_dtype(self.indices, kinds=Kind.INTEGER)
        require(table.shape[self.axis] >= minimum(self.indices.size, 1), "the table is empty")
        return TensorSpec(with_size(table.shape, self.axis, *self.indices.shape), table.dtype)

    def evaluate(self, table: Array, indices: Array) -> Array:
        wide = indices.astype(widest_dtype(indices.dtype))
        rows = wide.clip(0, table.shape[self.axis] - 1).astype(np.int64)
        return np.take(table, rows, self.axis)


class Nonzero(Op):
    """The int64 positions of a vector's first `count` elements that are not 0 or false.

    If it has fewer, its last position stands for the rest.
    """

    mask: Value
    count: Size

    def infer(self) -> TensorSpec:
        common_dtype(self.mask, kinds=Kind.BITS)
        require(self.mask.rank == 1, f"expected a vector, not {self.mask}")
        require(self.mask.size >= minimum(self.count, 1), "the vector is empty")
        return TensorSpec([self.count], np.int64)

    def evaluate(self, mask: Array) -> Array:
        return np.searchsorted((mask != 0).cumsum()[:-1], np.arange(self.count), "right").astype(
            np.int64
        )


class Resample(Op):
    """Entry i along an axis is the sum over t of `weights[t, i]` times entry `cells[t, i]`.

    A cell outside the input takes the nearest end.
    """

    input: Value
    cells: Value
    weights: Value
    axis: int

    def infer(self) -> TensorSpec:
        input, cells, problem = self.input, self.cells, "cells and weights must be equal matrices"
        require(cells.rank == 2 and is_fixed(cells.shape[0]) and cells.shape[0] > 0, problem)
        common_shape(cells.shape, self.weights.shape, problem)
        Gather(input, cells, self.axis).infer()
        dtype = common_dtype(input, self.weights, kinds=Kind.FLOAT)
        return TensorSpec(with_size(input.shape, self.axis, cells.shape[1]), dtype)

    def evaluate(self, input: Array, cells: Array, weights: Array) -> Array:
        taps = Gather(self.input, self.cells, self.axis).evaluate(input, cells)
        trailing = [1] * (input.ndim - 1 - self.axis)
        terms = taps.astype(np.float64) * weights.reshape(*weights.shape, *trailing)
        return np.asarray(terms.sum(self.axis), input.dtype)


class Scatter(Op):
    """Puts `updates[i]` into row `indices[i]` of a copy of `target`, in order.

    An update whose index is outside the target is dropped.
    """

    target: Value
    indices: Value
    updates: Value
    combine: Combination

    def infer(self) -> TensorSpec:
        target, indices, updates = self.target, self.indices, self.updates
        common_dtype(indices, kinds=Kind.INTEGER)
        common_dtype(target, updates, kinds=Kind.ANY if self.combine == "replace" else Kind.NUMBER)
        problem = f"cannot put {updates} into the rows {indices} of {target}"
        require(target.rank and indices.rank == 1, problem)
        common_shape(updates.shape, indices.shape + target.shape[1:], problem)
        return target.spec

    def evaluate(self, target: Array, indices: Array, updates: Array) -> Array:
        wide = exact_dtype(target.dtype) if self.combine == "sum" else target.dtype
        result, inside = target.astype(wide), (indices >= 0) & (indices < len(target))
        if self.combine == "replace":
            result[indices[inside]] = updates[inside]
        else:
            UFUNCS[self.combine].at(result, indices[inside], updates[inside])
        return result.astype(target.dtype)

    def simplify(self) -> Value | None:
        return None if self.indices.size else self.target


class SegmentReduce(Op):
    """Row i combines the input's rows from `starts[i]` up to `stops[i]`, as far as they exist."""

    input: Value
    starts: Value
    stops: Value
    kind: Reduction

    def infer(self) -> TensorSpec:
        input, starts, stops = self.input, self.starts, self.stops
        common_dtype(starts, stops, kinds=Kind.INTEGER)
        fits = input.rank and starts.rank == 1 and starts.shape == stops.shape
        require(fits, f"{starts} and {stops} do not delimit rows of {input}")
        return TensorSpec(starts.shape + input.shape[1:], common_dtype(input, kinds=Kind.NUMBER))

    def evaluate(self, input: Array, starts: Array, stops: Array) -> Array:
        wide = exact_dtype(input.dtype)
        segments = (
            input[max(start, 0) : max(stop, 0)] for start, stop in zip(starts, stops, strict=True)
        )
        initial = identity(self.kind, wide)
        rows = [UFUNCS[self.kind].reduce(segment, 0, wide, initial=initial) for segment in segments]
        return np.array(rows, input.dtype)


class Check(Op):
    """Passes its input on. The run fails with `message` unless all of `condition` holds."""

    input: Value
    condition: Value
    message: str

    def infer(self) -> TensorSpec:
        common_dtype(self.condition, kinds=Kind.BOOLEAN)
        return self.input.spec

    def evaluate(self, input: Array, condition: Array) -> Array:
        if not condition.all():
            raise NetkilnError(self.message)
        return input

    def simplify(self) -> Value | None:
        known = self.condition.constant
        return self.input if known is not None and known.all() else None
