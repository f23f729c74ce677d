"""Tensors that depend on the sizes of the inputs, and not on their contents."""

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.op import Op
from netkiln.support import Array, TensorSpec, is_fixed, require
from netkiln.support.sizes import Size


class Sizes(Op):
    """A small tensor whose elements, in row-major order, are expressions in symbols."""

    values: Ints
    type: TensorSpec

    def infer(self) -> TensorSpec:
        fits = is_fixed(*self.type.shape) and len(self.values) == self.type.size
        require(fits, f"{len(self.values)} sizes do not fill {self.type}")
        return self.type

    def evaluate(self) -> Array:
        return np.array(self.values, np.int64).reshape(self.type.shape).astype(self.type.dtype)


class Iota(Op):
    """The int64 numbers from 0 up to `count`."""

    count: Size

    def infer(self) -> TensorSpec:
        return TensorSpec([self.count], np.int64)

    def evaluate(self) -> Array:
        return np.arange(self.count, dtype=np.int64)
