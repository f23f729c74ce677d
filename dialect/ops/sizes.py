"""Between sizes and tensors."""

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.op import Op, Statement
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, is_fixed, require
from netkiln.support.requirements import Requirement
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


class Measure(Statement):
    """Defines a symbol as the value of an integer, for the ops that follow. It has no result.

    A count below 0 or above 2^31 - 1 is taken as that limit.
    """

    count: Value
    symbols: tuple[str, ...]

    def infer_all(self) -> list[TensorSpec]:
        is_count = not self.count.rank and self.count.dtype in (np.int32, np.int64)
        require(is_count, f"the count must be one int32 or int64, not {self.count}")
        require(len(self.symbols) == 1, "it defines one symbol")
        return []


class Require(Statement):
    """Fails the run, before any later op starts, unless the sizes meet a condition."""

    that: Requirement
