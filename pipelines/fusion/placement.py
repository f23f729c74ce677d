"""Lets kernels write their results where a concatenation or a transposition would put them."""

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.layout import inverse
from netkiln.dialect.walking import is_kiln
from netkiln.pipelines.emit.strides import Strided
from netkiln.pipelines.fusion.builder import Destination
from netkiln.pipelines.fusion.grouping import STORED_DTYPES
from netkiln.support import TensorSpec


class Place(NamedTuple):
    """Some channels of a joined tensor."""

    whole: ir.Value
    channel: int


class Joins:
    """Concatenations of channels, each nest of them in one tensor that is written part by part."""

    def __init__(self, b: Builder, block: ir.Block, from_kernels: Container[ir.Value]) -> None:
        self._b = b
        self._storage: dict[ir.Value, Value] = {}
        self.places: dict[ir.Value, Place] = {}
        self.parts: dict[ir.Value, list[Place | None]] = {}  # where each operand must be copied to
        joins = self._find(block, from_kernels)
        for handle, op in reversed(joins.items()):
            whole, channel = self.places.setdefault(handle, Place(handle, 0))
            self.parts[handle] = []
            for part in op.lhs, op.rhs:
                place = Place(whole, channel)
                is_direct = part.handle not in self.places and (
                    part.handle in joins or part.handle in from_kernels
                )
                if is_direct:
                    self.places[part.handle] = place
                self.parts[handle].append(None if is_direct else place)
                channel += part.shape[-1]

    def _find(
        self, block: ir.Block, from_kernels: Container[ir.Value]
    ) -> dict[ir.Value, ops.Concat]:
        joins: dict[ir.Value, ops.Concat] = {}
        for operation in block:
            op = self._b.read(operation) if operation.name == ops.Concat.mnemonic else None
            if isinstance(op, ops.Concat) and op.axis == op.lhs.rank - 1:
                gains = any(x in from_kernels or x in joins for x in operation.operands)
                if gains and op.lhs.dtype in STORED_DTYPES:
                    joins[operation.result] = op
        return joins

    def destination(self, place: Place, part: TensorSpec) -> Destination:
        whole = Value(place.whole, self._b).spec
        layout = replace(Strided.dense(whole.shape), shape=part.shape, offset=place.channel)
        return Destination(whole, layout, self._storage.get(place.whole))

    def written(self, place: Place, storage: Value) -> None:
        self._storage[place.whole] = storage

    def read(self, place: Place, part: TensorSpec) -> Value:
        stop = place.channel + part.shape[-1]
        return self._b.slice(self._storage[place.whole], -1, place.channel, stop)


def transposed_destination(value: Value) -> tuple[Value, Destination] | None:
    """If only a transposition of rows reads the value: its result, and how to write that."""
    reader = next(iter(value.handle.uses)).owner
    result = Value(reader.result, value.builder) if value.has_one_use and is_kiln(reader) else None
    op = None if result is None else result.producer
    if result is None or not isinstance(op, ops.Transpose) or op.permutation[-1] != value.rank - 1:
        return None
    layout = Strided.dense(result.shape).transposed(inverse(op.permutation))
    return result, Destination(result.spec, layout)
