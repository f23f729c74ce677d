"""Ops whose reads depend on the values of a tensor."""

import numpy as np

from netkiln._errors import require
from netkiln._specs import Array, TensorSpec
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import INTEGERS, check_axis, common_dtype, with_size
from netkiln.dialect.value import Value


class Gather(Op):
    """Looks `indices` up along one axis of a table. An index outside it takes the nearest end."""

    table: Value
    indices: Value
    axis: int

    def infer(self) -> TensorSpec:
        table = self.table
        check_axis(self.axis, table.rank)
        common_dtype(self.indices, kinds=INTEGERS)
        require(table.shape[self.axis] or not self.indices.size, "the table is empty")
        return TensorSpec(with_size(table.shape, self.axis, *self.indices.shape), table.dtype)

    def evaluate(self, table: Array, indices: Array) -> Array:
        return np.take(table, indices.astype(np.int64), self.axis, mode="clip")
