"""Ops that combine the elements along axes."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import check_axis, common_dtype, with_size
from netkiln.dialect.value import Value
from netkiln.support import Array, DType, Kind, TensorSpec, is_fixed, is_float, require, require_all
from netkiln.support.sizes import Size

Reduction: TypeAlias = Literal["sum", "product", "max", "min"]
UFUNCS: dict[Reduction, np.ufunc] = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(kind: Reduction, dtype: DType) -> float:
    """What a reduction of no elements gives."""
    if kind in ("sum", "product"):
        return int(kind == "product")
    if is_float(dtype):
        return -np.inf if kind == "max" else np.inf
    return int(np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max)


def exact_dtype(dtype: DType) -> DType:
    """One in which a plain running sum does not drift, however long it is."""
    return np.dtype(np.float64) if is_float(dtype) else dtype


class Reduce(Op):
    """Combines the elements along `axes`, which stay in the result with size 1."""

    input: Value
    kind: Reduction
    axes: Ints

    def infer(self) -> TensorSpec:
        for axis in self.axes:
            check_axis(axis, self.input.rank)
        require(len(set(self.axes)) == len(self.axes), f"the axes {self.axes} repeat")
        shape = (1 if axis in self.axes else size for axis, size in enumerate(self.input.shape))
        return TensorSpec(shape, common_dtype(self.input, kinds=Kind.NUMBER))

    def evaluate(self, input: Array) -> Array:
        wide = exact_dtype(input.dtype)
        initial = identity(self.kind, wide)
        result = UFUNCS[self.kind].reduce(input, self.axes, wide, keepdims=True, initial=initial)
        return np.asarray(result, input.dtype)

    def simplify(self) -> Value | None:
        return self.input if all(self.input.shape[axis] == 1 for axis in self.axes) else None


class Softmax(Op):
    """`exp(x)`, scaled to sum to 1 along an axis."""

    input: Value
    axis: int

    def infer(self) -> TensorSpec:
        check_axis(self.axis, self.input.rank)
        return TensorSpec(self.input.shape, common_dtype(self.input, kinds=Kind.FLOAT))

    def evaluate(self, input: Array) -> Array:
        powers = np.exp(input.astype(np.float64) - input.max(self.axis, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True), input.dtype)


class Cumsum(Op):
    """The running sum along an axis, each element included."""

    input: Value
    axis: int

    def infer(self) -> TensorSpec:
        check_axis(self.axis, self.input.rank)
        return TensorSpec(self.input.shape, common_dtype(self.input, kinds=Kind.NUMBER))

    def evaluate(self, input: Array) -> Array:
        return np.cumsum(input, self.axis, exact_dtype(input.dtype)).astype(input.dtype)

    def simplify(self) -> Value | None:
        return self.input if self.input.shape[self.axis] == 1 else None


class TopK(Op):
    """The int64 positions of the `k` largest or smallest elements along an axis, best first.

    Ties go to the lower position, and NaN beats every number.
    """

    input: Value
    axis: int
    k: Size
    largest: bool = True

    def infer(self) -> TensorSpec:
        check_axis(self.axis, self.input.rank)
        common_dtype(self.input, kinds=Kind.NUMBER)
        extent = self.input.shape[self.axis]
        require_all(
            [self.k >= int(is_fixed(self.k, extent)), self.k <= extent],
            f"cannot pick {self.k} of {extent} elements",
        )
        return TensorSpec(with_size(self.input.shape, self.axis, self.k), np.int64)

    def evaluate(self, input: Array) -> Array:
        descending = -input if is_float(input.dtype) else ~input
        order = np.lexsort([descending if self.largest else input, ~np.isnan(input)], self.axis)
        return order.take(range(self.k), self.axis).astype(np.int64)
