"""Lists whose length only a run knows.

Such a list stays a Python list, and so keeps its identity. A `Run` in it stands for many items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, promoted
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions.selection import measured
from netkiln.support import NetkilnError, require
from netkiln.support.sizes import Expression


@dataclass(eq=False)
class Run:
    """Items along a new first axis, or, if they differ along one axis, joined along that."""

    cells: Tensor
    holds_numbers: bool = False
    axis: int = 0
    lengths: Value | None = None  # along the axis, if they may differ
    is_read: bool = False

    def __repr__(self) -> str:
        return "items whose number depends on the run"

    @property
    def count(self) -> int:
        return self.cells.shape[0] if self.lengths is None else self.lengths.size

    def stacked(self, b: AtenBuilder) -> Value:
        if self.lengths is None:
            return self.cells.value
        longest = b.reduce("max", b.pad_axis(self.lengths, 0, 0, 1), [0])
        are_alike = b.equal(self.lengths, longest)
        length = measured(b, b.check(longest, are_alike, "a list's tensors differ in shape"))
        shape = with_size(self.cells.shape, self.axis, self.count, length)
        return b.move_axis(b.reshape(self.cells.value, shape), self.axis, 0)

    def joined(self, b: AtenBuilder, axis: int) -> tuple[Value, Value]:
        """With the length of each item."""
        if self.lengths is not None and normalize_axis(axis, self.cells.rank) == self.axis:
            return self.cells.value, self.lengths
        rows = self.stacked(b)
        count, shape = rows.shape[0], rows.shape[1:]
        axis = normalize_axis(axis, len(shape))
        cells = b.reshape(b.move_axis(rows, 0, axis), with_size(shape, axis, count * shape[axis]))
        return cells, b.broadcast(b.constant(shape[axis], np.int64), [count])


def is_number(datum: Any) -> bool:
    return isinstance(datum, int | float | Expression | Number)


def has_run(items: Sequence[Any]) -> bool:
    return any(isinstance(item, Run) for item in items)


def length_of(items: Sequence[Any]) -> int:
    return sum(item.count if isinstance(item, Run) else 1 for item in items)


def value_of(b: AtenBuilder, datum: Any) -> Value:
    """Of a number, or of a tensor that is not quantized."""
    if isinstance(datum, Number) or (isinstance(datum, Tensor) and datum.encoding is None):
        return datum.value
    require(is_number(datum), f"a list that a run indexes or lengthens cannot hold {datum!r:.60}")
    return b.constant(datum)


def stacked(b: AtenBuilder, items: Sequence[Any]) -> Value:
    parts = (x.stacked(b) if isinstance(x, Run) else b.unsqueeze(value_of(b, x), 0) for x in items)
    return b.concat(promoted(b, *parts), 0)


def joined(b: AtenBuilder, items: Sequence[Any], axis: int) -> tuple[Value, Value]:
    """With the length of each item."""

    def piece(item: Any) -> tuple[Value, Value]:
        if isinstance(item, Run):
            return item.joined(b, axis)
        x = value_of(b, item)
        return x, b.constant([x.shape[normalize_axis(axis, x.rank)]], np.int64)

    cells, lengths = zip(*map(piece, items), strict=True)
    return b.concat(promoted(b, *cells), axis), b.concat(lengths, 0)


def item_at(b: AtenBuilder, items: Sequence[Any], index: Value) -> Any:
    """At a position that only a run knows."""
    at = c.checked_indices(b, index, length_of(items))
    ragged = [x.axis for x in items if isinstance(x, Run) and x.lengths is not None]
    if ragged:
        cells, lengths = joined(b, items, ragged[0])
        start, length = b.gather(b.cumsum(lengths) - lengths, at), b.gather(lengths, at)
        found = b.gather(cells, b.iota(measured(b, length)) + start, ragged[0])
    else:
        found = b.gather(stacked(b, items), at)
    if holds_numbers(items):
        return b.number(found)
    return Tensor.possible_view(found, tensors_in(items))


def with_item(b: AtenBuilder, items: Sequence[Any], index: Value, item: Any) -> Run:
    at = c.checked_indices(b, b.reshape(index, [1]), length_of(items))
    rows = b.scatter(stacked(b, items), at, stacked(b, [item]), "replace")
    return _run_of(rows, [*items, item])


def repeated(b: AtenBuilder, items: Sequence[Any], times: int) -> Run:
    return _run_of(c.tile(b, stacked(b, items), times, 0), items)


def reversed_run(b: AtenBuilder, run: Run) -> Run:
    return _run_of(b.take(run.stacked(b), 0, Span.sliced(run.count, None, None, -1)), [run])


def _run_of(rows: Value, sources: Sequence[Any]) -> Run:
    return Run(Tensor.possible_view(rows, tensors_in(sources)), holds_numbers(sources))


def holds_numbers(items: Sequence[Any]) -> bool:
    return all(x.holds_numbers if isinstance(x, Run) else is_number(x) for x in items)


def tensors_in(items: Sequence[Any]) -> list[Tensor]:
    return [x.cells if isinstance(x, Run) else x for x in items if isinstance(x, Run | Tensor)]


def spell_out(b: AtenBuilder, items: list[Any]) -> None:
    """Puts each run's items in its place."""

    def items_of(run: Run) -> list[Any]:
        if isinstance(run.count, Expression):
            raise NetkilnError("it needs a list of a fixed length, but only a run knows this one's")
        return [item_at(b, [run], b.constant(at)) for at in range(run.count)]

    items[:] = (x for item in items for x in (items_of(item) if isinstance(item, Run) else [item]))
