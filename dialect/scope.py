"""Where an import's measured sizes are defined, and where what it requires is checked."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import place_prefix
from netkiln.dialect.value import Value
from netkiln.support import minimum, require
from netkiln.support.requirements import Facts, Requirement, Requirements
from netkiln.support.sizes import (
    KNOWLEDGE,
    LARGEST_SYMBOL,
    MEASURED,
    Condition,
    measured_in,
    most,
    symbol,
)

if TYPE_CHECKING:
    from netkiln.dialect.builder import Builder

_DEPTH_COMPARED = 8


@dataclass
class Place:
    """In a block, after an operation or else at the start."""

    block: ir.Block
    after: ir.OpView | None = None

    def insert(self, op: ops.Require) -> None:
        start = ir.InsertionPoint.at_block_begin(self.block)
        with start if self.after is None else ir.InsertionPoint.after(self.after):
            self.after = op.to_ir([])


@dataclass
class Nest:
    """A region that may not run. What is required or measured in it holds only there."""

    start: Place
    first_symbol: int
    facts: Facts
    measures: dict[Hashable, int] = field(default_factory=dict)

    def defines(self, *sizes: int) -> bool:
        """Whether one of their symbols came to be after the region began."""
        return any(_number_of(name) >= self.first_symbol for name in measured_in(*sizes))


class Scope(Requirements):
    """What concerns only the inputs' sizes is listed, to be checked before a run starts.

    Any other requirement becomes a `kiln.require`, as early as its symbols and its region allow.
    """

    def __init__(self) -> None:
        super().__init__(lambda: place_prefix(ir.Location.current))
        self.definitions: dict[str, Place] = {}
        self._count = 0
        self._nest: Nest | None = None
        self._measures: dict[Hashable, int] = {}

    @staticmethod
    def current() -> Scope:
        scope = KNOWLEDGE.get()
        assert isinstance(scope, Scope), "only an import can measure sizes"
        return scope

    def add(self, condition: Condition, reason: str) -> None:
        latest = max(measured_in(condition.lhs, condition.rhs), key=_number_of, default="")
        if self._nest and not self._nest.defines(condition.lhs, condition.rhs):
            place = self._nest.start
        elif latest:
            place = self.definitions[latest]
        else:
            return super().add(condition, reason)
        needed = Requirement(
            condition.lhs, condition.relation, condition.rhs, self._place() + reason
        )
        if self.assume(needed):
            place.insert(ops.Require(needed))
        return None

    def new_symbol(self) -> str:
        self._count += 1
        return f"{MEASURED}{self._count}"

    def nest(self, block: ir.Block, symbols: tuple[str, ...] = ()) -> Nest:
        """`symbols` are the newest, and the block's arguments define them."""
        self.define(symbols, start := Place(block))
        return Nest(start, self._count + 1 - len(symbols), self.facts.copy(), dict(self._measures))

    @contextmanager
    def within(self, nest: Nest) -> Iterator[None]:
        outer = self._nest, self.facts, self._measures
        self._nest, self.facts, self._measures = nest, nest.facts, nest.measures
        try:
            with ir.InsertionPoint(nest.start.block):
                yield
        finally:
            self._nest, self.facts, self._measures = outer

    def define(self, names: tuple[str, ...], place: Place) -> None:
        self.definitions |= dict.fromkeys(names, place)

    def measure(self, b: Builder, count: Value, bound: int | None) -> int:
        """Counts that are computed alike get one symbol, so that their sizes are seen to agree."""
        count = b.reshape(count if count.dtype == np.int32 else b.cast(count, np.int64), ())
        if bound is not None and measured_in(bound):
            # As a part of the size, it would make each size in a chain longer than the last.
            size = self.measure(b, b.minimum(b.cast(count, np.int64), bound), most(bound))
            self.assume(Requirement(size, "<=", bound, ""))
            return size
        if (key := _structure(count.handle, _DEPTH_COMPARED)) not in self._measures:
            name = self.new_symbol()
            operation = ops.Measure(count, (name,)).to_ir([])
            self.define((name,), Place(operation.operation.block, operation))
            self._measures[key] = symbol(name)
        size = self._measures[key]
        if bound is None:
            require(size < LARGEST_SYMBOL, "a size is too large")
            return size
        return minimum(size, bound)


def _number_of(name: str) -> int:
    return int(name.removeprefix(MEASURED))


def _structure(value: ir.Value, depth: int) -> tuple[Hashable, ...]:
    if not depth or not isinstance(value, ir.OpResult) or len(value.owner.regions):
        return (value,)
    operands = tuple(_structure(operand, depth - 1) for operand in value.owner.operands)
    return value.owner.name, value.result_number, operands, *dict(value.owner.attributes).items()
