"""Lets kernels write their results where a concatenation would put them."""

import operator
from typing import NamedTuple

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.strides import Strided
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import in_dataflow_order, is_beside
from netkiln.pipelines.fusion.back_end import BackEnd, Destination
from netkiln.pipelines.fusion.grouping import is_worth_a_kernel
from netkiln.support import Shape, TensorSpec
from netkiln.support.sizes import measured_in


class _Place(NamedTuple):
    """The part of a joined tensor that begins at a corner."""

    whole: ir.Value
    corner: Shape

    @staticmethod
    def all_of(value: ir.Value) -> "_Place":
        return _Place(value, (0,) * value.type.rank)


class Concatenations:
    """Each nest of concatenations that is large, or has a group among its parts, is one tensor.

    A kernel writes each part in place, or else copies it there. Any other group's place is a tensor
    of its own.
    """

    def __init__(self, b: BackEnd, function: func.FuncOp) -> None:
        self._b = b
        self._storage: dict[ir.Value, Value] = {}
        self._places: dict[ir.Value, _Place] = {}
        self._copies: dict[ir.Value, dict[int, _Place]] = {}  # by concatenation, then by operand
        for operation in in_dataflow_order(function):
            op = b.read(operation) if operation.name == ops.Concat.mnemonic else None
            if isinstance(op, ops.Concat) and self._gains(op, operation):
                self._copies[operation.result] = {}
        for joined, copies in reversed(self._copies.items()):
            whole, corner = self._places.setdefault(joined, _Place.all_of(joined))
            axis = joined.owner.attributes["axis"].value
            for number, part in enumerate(joined.owner.operands):
                if part not in self._places and self._is_placeable(part, joined.owner):
                    self._places[part] = _Place(whole, corner)
                else:
                    copies[number] = _Place(whole, corner)
                corner = with_size(corner, axis, corner[axis] + spec_of(part.type).shape[axis])

    def _gains(self, op: ops.Concat, operation: ir.OpView) -> bool:
        parts = op.lhs.shape[op.axis], op.rhs.shape[op.axis]
        if measured_in(*parts):  # the whole's size may be unknown when the first part is written
            return False
        if self._b.selection.call_copy and is_worth_a_kernel(self._b, op.infer()):
            return True
        has_group = any(self._is_placeable(x, operation) for x in operation.operands)
        return has_group and op.axis == op.lhs.rank - 1 and op.lhs.dtype in self._b.stored_dtypes

    def is_from_kernels(self, operation: ir.OpView) -> bool:
        is_joined = any(result in self._copies for result in operation.results)
        return is_joined or operation.name == ops.Group.mnemonic

    def _is_placeable(self, part: ir.Value, reader: ir.OpView) -> bool:
        is_computed = isinstance(part, ir.OpResult) and self.is_from_kernels(part.owner)
        return is_computed and is_beside(part, reader)

    def destination(self, result: ir.Value) -> Destination:
        return self._destination(self._place_of(result), spec_of(result.type))

    def written(self, result: ir.Value, storage: Value) -> None:
        self._storage[self._place_of(result).whole] = storage

    def copy_parts(self, joined: ir.Value) -> None:
        for number, place in self._copies[joined].items():
            part = Value(joined.owner.operands[number], self._b)
            self._storage[place.whole] = self._b.copy(part, self._destination(place, part.spec))

    def read(self, result: ir.Value) -> Value:
        whole, corner = self._place_of(result)
        if whole == result:
            return self._storage[whole]
        shape = spec_of(result.type).shape
        return self._b.emit(ops.Slice(self._storage[whole], corner, shape, (1,) * len(shape)))

    def _place_of(self, result: ir.Value) -> _Place:
        return self._places.get(result, _Place.all_of(result))

    def _destination(self, place: _Place, part: TensorSpec) -> Destination:
        whole = spec_of(place.whole.type)
        strides = Strided.dense(whole.shape).strides
        layout = Strided(part.shape, strides, sum(map(operator.mul, place.corner, strides)))
        return Destination(whole, layout, self._storage.get(place.whole))
