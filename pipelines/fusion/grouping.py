"""Decides which ops run together as one kernel: a head, and the elementwise ops that follow it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import is_kiln
from netkiln.support import bits_of

STORED_DTYPES = frozenset(map(np.dtype, ("float32", "int32", "int16", "int8", "uint8")))
_LONGEST_EPILOGUE = 16
_MOST_READ = 10  # by an epilogue. On CUDA, IREE binds at most 16 tensors to a kernel.
_LEAST_MAPPED_CHANNELS = 8
_LEAST_MAPPED_ELEMENTS = 1024


@dataclass(frozen=True)
class Group:
    """Only the last of its values reaches memory."""

    head: ir.Value | None
    values: list[ir.Value]


class Grouping:
    def __init__(self, b: Builder, block: ir.Block, is_head: Callable[[Value], bool]) -> None:
        self._values = {op.result: Value(op.result, b) for op in block if is_kiln(op)}
        self._order = {handle: position for position, handle in enumerate(self._values)}
        self._heads = {handle for handle, value in self._values.items() if is_head(value)}
        self._taken: set[ir.Value] = set()
        self.by_result: dict[ir.Value, Group] = {}
        for handle in filter(self._heads.__contains__, self._values):
            self._add(handle, self._followers(handle))
        for handle, value in self._values.items():
            if self._is_free(handle, value) and self._is_worth_mapping(handle):
                values = self._followers(handle)
                if values and self._meets_kernels(values):
                    self._add(None, values)

    def _add(self, head: ir.Value | None, values: list[ir.Value]) -> None:
        self._taken.update(values)
        epilogue = values if head is None else values[1:]
        earlier = [found for handle in epilogue for found in self._feeders(handle)]
        self._taken.update(earlier)
        self.by_result[values[-1]] = Group(head, [*earlier, *values])

    def _followers(self, first: ir.Value) -> list[ir.Value]:
        """The longest run from `first` on, of which nothing else reads any but the last value."""
        model = self._values[first]
        run, best, waiting = [first], int(model.dtype in STORED_DTYPES), list(self._readers(first))
        takes_epilogue = not isinstance(model.producer, ops.Attention)  # which stores by element
        while takes_epilogue and waiting and len(run) <= _LONGEST_EPILOGUE:
            reader = min(waiting, key=lambda handle: self._order.get(handle, len(self._order)))
            if reader is None or not self._is_free(reader, model):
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
        return (use.owner.result if is_kiln(use.owner) else None for use in handle.uses)

    def _is_free(self, handle: ir.Value, like: Value) -> bool:
        """Whether it could join an epilogue of this shape, and is in none yet."""
        value = self._values.get(handle)
        op = None if value is None else value.producer
        if value is None or not isinstance(op, ops.Elementwise) or handle in self._taken:
            return False
        if isinstance(op, ops.Fmod):  # it has a loop, which lanes cannot share
            return False
        dtypes = {value.dtype, *(x.dtype for x in op.operands.values())}
        return value.shape == like.shape and dtypes <= {*STORED_DTYPES, np.dtype(bool)}

    def _feeders(self, handle: ir.Value) -> Iterator[ir.Value]:
        """The codes that are decoded for this op alone."""
        for operand in handle.owner.operands:
            if self._is_free(operand, self._values[handle]):
                value = self._values[operand]
                if isinstance(value.producer, ops.Dequantize) and value.has_one_use:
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
        """Whether it belongs to the epilogue of a later head."""
        others = [operand for operand in reader.owner.operands if operand not in run]
        while others:
            value = self._values.get(operand := others.pop())
            if value is None or not value.has_one_use or operand in self._taken:
                continue
            if operand in self._heads:
                return value.shape == self._values[reader].shape
            if self._is_free(operand, self._values[reader]):
                others += operand.owner.operands
        return False

    def _ends_well(self, handle: ir.Value) -> bool:
        """Codes take less memory than their floats, and the next epilogue can decode them."""
        value = self._values[handle]
        op = value.producer
        decodes = isinstance(op, ops.Dequantize) and bits_of(op.input.dtype) == 8
        feeds_epilogue = all(
            r is not None and self._is_free(r, value) for r in self._readers(handle)
        )
        return value.dtype in STORED_DTYPES and not (decodes and feeds_epilogue)

    def _is_worth_mapping(self, handle: ir.Value) -> bool:
        value = self._values[handle]
        operands = value.producer.operands.values() if value.producer else ()
        is_weight = all(x.constant is not None for x in operands)
        if value.size < _LEAST_MAPPED_ELEMENTS or value.shape[-1] < _LEAST_MAPPED_CHANNELS:
            return False
        return not is_weight and not self._reads_stored_booleans(handle, [])

    def _meets_kernels(self, values: list[ir.Value]) -> bool:
        """Elsewhere IREE does better, since it can fuse them with other ops."""

        def is_joining(handle: ir.Value | None) -> bool:
            value = self._values.get(handle)
            return value is not None and isinstance(value.producer, ops.Concat)

        readers = list(self._readers(values[-1]))
        is_input = (
            r in self._heads and r.owner.operands[0] == values[-1] for r in readers if r is not None
        )
        return any(is_input) or any(map(is_joining, [*readers, *values[0].owner.operands]))
