"""Gathers the ops that run as one kernel into a `kiln.group`.

A group is an anchor, such as a convolution, and its epilogue: the elementwise ops that follow it.
Ops are visited in an order that only the graph decides, so the order of the text does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import in_dataflow_order, is_beside, is_kiln, operations, terminator_of
from netkiln.pipelines.fusion.back_end import BackEnd
from netkiln.support import TensorSpec, bits_of, possibly, provably

_LONGEST_EPILOGUE = 16
_MOST_READ = 10  # by an epilogue. On CUDA, IREE binds at most 16 tensors to a kernel.
_LEAST_MAPPED_CHANNELS = 8
_LEAST_MAPPED_ELEMENTS = 1024


def form_groups(program: Program, b: BackEnd) -> None:
    with program.editing():
        for function in program.functions:
            for members, location in list(_Grouping(b, function).groups()):
                with ir.InsertionPoint(members[-1].owner), location:
                    _enclose(b, members)
    program.erase_dead_code()


def is_worth_a_kernel(b: BackEnd, moved: TensorSpec) -> bool:
    return moved.dtype in b.stored_dtypes and possibly(moved.size >= _LEAST_MAPPED_ELEMENTS)


def _enclose(b: Builder, members: list[ir.Value]) -> None:
    def body() -> list[Value]:
        for member in members:
            ir.InsertionPoint.current.insert(member.owner.detach_from_parent())
        return [Value(members[-1], b)]

    region = b.region(body)
    with ir.InsertionPoint(region.block.owner):
        group = b.emit(ops.Group(region))
    members[-1].replace_all_uses_except(group.handle, terminator_of(region.block).operation)


class _Group(NamedTuple):
    """Only its last member is read from outside. Without an anchor, it is all epilogue."""

    anchor: ir.Value | None
    members: list[ir.Value]
    is_pair: bool = False


class _Grouping:
    def __init__(self, b: BackEnd, function: func.FuncOp) -> None:
        self._b = b
        whole = {
            inner for op in operations(function) if b.runs_whole(op) for inner in operations(op)
        }
        loose = (
            op for op in in_dataflow_order(function) if _may_be_grouped(op) and op not in whole
        )
        self._values = {op.result: Value(op.result, b) for op in loose}
        self._order = {handle: position for position, handle in enumerate(self._values)}
        self._anchors = set(filter(self._has_kernel, self._values))
        self._taken: set[ir.Value] = set()
        self._by_result: dict[ir.Value, _Group] = {}
        for handle in filter(self._anchors.__contains__, self._values):
            self._add(handle, self._followers(handle))
        for handle, value in self._values.items():
            if self._is_free(handle, value) and self._is_worth_mapping(handle):
                values = self._followers(handle)
                if values and self._meets_kernels(values):
                    self._add(None, values)

    def groups(self) -> Iterator[tuple[list[ir.Value], ir.Location]]:
        """The members of each, in order, and the place in the model that it goes by."""
        for result, (anchor, members, _) in self._by_result.items():
            ordered = sorted([*members, *self._transposition(result)], key=self._order.__getitem__)
            yield ordered, (anchor or result).location

    def _has_kernel(self, handle: ir.Value) -> bool:
        with handle.location:
            return self._b.has_kernel(self._op(handle))

    def _op(self, handle: ir.Value) -> Op:
        op = self._values[handle].producer
        assert op is not None
        return op

    def _add(self, anchor: ir.Value | None, values: list[ir.Value]) -> None:
        self._taken.update(values)
        epilogue = values if anchor is None else values[1:]
        members = [found for handle in epilogue for found in self._feeders(handle)] + values
        self._taken.update(members)
        is_pair = anchor is not None and self._runs_within(anchor.owner.operands[0], anchor)
        if anchor is not None and is_pair:
            members += self._by_result.pop(anchor.owner.operands[0]).members
        self._by_result[values[-1]] = _Group(anchor, members, is_pair)

    def _runs_within(self, source: ir.Value, anchor: ir.Value) -> bool:
        """Whether one kernel can run both the anchor and the group that gives its input."""
        earlier = self._by_result.get(source)
        if earlier is None or earlier.anchor is None or earlier.is_pair:
            return False
        if not self._values[source].has_one_use:
            return False
        pair = self._op(earlier.anchor), self._op(anchor)
        return self._b.selection.call_for_pair(self._b, *pair) is not None

    def _transposition(self, result: ir.Value) -> list[ir.Value]:
        """A kernel can store its rows in any order, and so take over their transposition."""
        match list(self._readers(result)):
            case [ir.Value() as reader] if isinstance(op := self._op(reader), ops.Transpose):
                keeps_rows = op.permutation[-1] == op.input.rank - 1
                return [reader] if keeps_rows and op.input.dtype in self._b.stored_dtypes else []
        return []

    def _followers(self, first: ir.Value) -> list[ir.Value]:
        """The longest run from `first` on, of which nothing else reads any but the last value."""
        model = self._values[first]
        run, waiting = [first], list(self._readers(first))
        best = int(model.dtype in self._b.stored_dtypes or first in self._anchors)
        takes_epilogue = not isinstance(model.producer, ops.Attention)  # which stores by element
        while takes_epilogue and waiting and len(run) <= _LONGEST_EPILOGUE:
            reader = min(waiting, key=lambda handle: self._order.get(handle, len(self._order)))
            if not self._is_free(reader, model):
                break
            if self._waits(reader, run) or self._reads_stored_booleans(reader, run):
                break
            if len(self._tensors_read([*run[1:], reader])) > _MOST_READ:
                break
            run.append(reader)
            waiting = [other for other in waiting if other is None or other != reader]
            if not waiting and self._ends_well(reader):
                best = len(run)
            waiting += self._readers(reader)
        return run[:best]

    def _readers(self, handle: ir.Value) -> Iterator[ir.Value | None]:
        """None stands for one that can be in no group with it."""
        for reader in (use.owner for use in handle.uses):
            is_known = len(reader.results) == 1 and reader.result in self._values
            yield reader.result if is_known and is_beside(handle, reader) else None

    def _is_free(self, handle: ir.Value | None, like: Value) -> bool:
        """Whether it could join an epilogue of this shape, and is in none yet."""
        value = self._values.get(handle)
        op = None if value is None else value.producer
        if value is None or not isinstance(op, ops.Elementwise) or handle in self._taken:
            return False
        if isinstance(op, ops.Fmod):  # it has a loop, which lanes cannot share
            return False
        dtypes = {value.dtype, *(x.dtype for x in op.operands.values())}
        return value.shape == like.shape and dtypes <= {*self._b.stored_dtypes, np.dtype(bool)}

    def _feeders(self, handle: ir.Value) -> Iterator[ir.Value]:
        """What is decoded or scaled for this op alone."""
        for operand in handle.owner.operands:
            if self._is_free(operand, self._values[handle]):
                value = self._values[operand]
                op = value.producer
                is_scaled = isinstance(op, ops.Mul) and op.rhs.size == 1
                if (is_scaled or isinstance(op, ops.Dequantize)) and value.has_one_use:
                    yield operand

    def _tensors_read(self, steps: list[ir.Value]) -> set[ir.Value]:
        steps = [*steps, *(feeder for step in steps for feeder in self._feeders(step))]
        outside = {x for step in steps for x in step.owner.operands if x not in steps}
        known = (self._values[x] for x in outside if x in self._values)
        return outside - {x.handle for x in known if x.size == 1 and x.constant is not None}

    def _reads_stored_booleans(self, handle: ir.Value, run: list[ir.Value]) -> bool:
        outside = (x for x in handle.owner.operands if x not in run)
        return any(spec_of(x.type).dtype == bool for x in outside)

    def _waits(self, reader: ir.Value, run: list[ir.Value]) -> bool:
        """Whether it belongs to the epilogue of a later anchor."""
        others = [operand for operand in reader.owner.operands if operand not in run]
        while others:
            value = self._values.get(operand := others.pop())
            if value is None or not value.has_one_use or operand in self._taken:
                continue
            if operand in self._anchors:
                return value.shape == self._values[reader].shape
            if self._is_free(operand, self._values[reader]):
                others += operand.owner.operands
        return False

    def _ends_well(self, handle: ir.Value) -> bool:
        """Codes take less memory than their floats, and the next epilogue can decode them."""
        value = self._values[handle]
        op = value.producer
        decodes = isinstance(op, ops.Dequantize) and bits_of(op.input.dtype) == 8
        feeds_epilogue = all(self._is_free(reader, value) for reader in self._readers(handle))
        return value.dtype in self._b.stored_dtypes and not (decodes and feeds_epilogue)

    def _is_worth_mapping(self, handle: ir.Value) -> bool:
        value = self._values[handle]
        operands = value.producer.operands.values() if value.producer else ()
        is_weight = all(x.constant is not None for x in operands)
        if provably(value.size < _LEAST_MAPPED_ELEMENTS) or provably(
            value.shape[-1] < _LEAST_MAPPED_CHANNELS
        ):
            return False
        return not is_weight and not self._reads_stored_booleans(handle, [])

    def _meets_kernels(self, values: list[ir.Value]) -> bool:
        """Elsewhere IREE does better, since it can fuse them with other ops."""

        def is_joining(handle: ir.Value | None) -> bool:
            value = self._values.get(handle)
            return value is not None and isinstance(value.producer, ops.Concat)

        readers = list(self._readers(values[-1]))
        is_input = (r.owner.operands[0] == values[-1] for r in self._anchors.intersection(readers))
        return any(is_input) or any(map(is_joining, [*readers, *values[0].owner.operands]))


def _may_be_grouped(operation: ir.OpView) -> bool:
    is_plain = is_kiln(operation) and len(operation.results) == 1 and not len(operation.regions)
    return is_plain and operation.operation.parent.name != ops.Group.mnemonic
