"""Lets kernels write their results where a concatenation of channels would put them."""

from dataclasses import replace
from typing import NamedTuple

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.strides import Strided
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import in_dataflow_order, is_beside
from netkiln.pipelines.fusion.back_end import BackEnd, Destination
from netkiln.pipelines.fusion.grouping import STORED_DTYPES
from netkiln.support import TensorSpec


class _Place(NamedTuple):
    """The channels of a joined tensor from `channel` on."""

    whole: ir.Value
    channel: int = 0


class Concatenations:
    """Each nest of concatenations that has a group among its parts is one tensor.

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
            joins_channels = isinstance(op, ops.Concat) and op.axis == op.lhs.rank - 1
            gains = joins_channels and any(
                self._is_placeable(x, operation) for x in operation.operands
            )
            if gains and spec_of(operation.result.type).dtype in STORED_DTYPES:
                self._copies[operation.result] = {}
        for joined, copies in reversed(self._copies.items()):
            whole, channel = self._places.setdefault(joined, _Place(joined))
            for number, part in enumerate(joined.owner.operands):
                if part not in self._places and self._is_placeable(part, joined.owner):
                    self._places[part] = _Place(whole, channel)
                else:
                    copies[number] = _Place(whole, channel)
                channel += spec_of(part.type).shape[-1]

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
            b, part = self._b, Value(joined.owner.operands[number], self._b)
            destination = b.with_epilogue(self._destination(place, part.spec), part, None, fused=())
            self._storage[place.whole] = b.selection.call_map(b, destination)

    def read(self, result: ir.Value) -> Value:
        whole, channel = self._place_of(result)
        if whole == result:
            return self._storage[whole]
        return self._b.slice(
            self._storage[whole], -1, channel, channel + spec_of(result.type).shape[-1]
        )

    def _place_of(self, result: ir.Value) -> _Place:
        return self._places.get(result, _Place(result))

    def _destination(self, place: _Place, part: TensorSpec) -> Destination:
        whole = spec_of(place.whole.type)
        layout = replace(Strided.dense(whole.shape), shape=part.shape, offset=place.channel)
        return Destination(whole, layout, self._storage.get(place.whole))
