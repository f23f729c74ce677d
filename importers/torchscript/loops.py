"""A `prim::Loop` that stays a loop."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.scope import Scope
from netkiln.importers.aten.promotion import Number, converted
from netkiln.importers.looping import Step, loop
from netkiln.importers.torchscript import lists
from netkiln.importers.torchscript.builder import RaisedError, ScriptBuilder
from netkiln.importers.torchscript.crossing import Crossing
from netkiln.importers.torchscript.forms import Growing
from netkiln.importers.torchscript.graph import Node
from netkiln.importers.torchscript.snapshot import Cell, Changes, put
from netkiln.support.sizes import Expression

# From the step's number and the carried data, to whether it goes on and their successors.
Body: TypeAlias = Callable[[Any, Sequence[Any]], list[Any]]
_BOOL, _INT = np.dtype(bool), np.dtype(np.int64)


class MisfitError(Exception):
    """A step changes the kind of a datum, as from None to a tensor."""


class _WidenedError(Exception):
    """The step in progress has shown that more must be carried."""


class Rolling:
    """Which of the loops that could be unrolled stay loops. It lasts over attempts at a model."""

    def __init__(self) -> None:
        self._chosen: dict[Node, None] = {}
        self._unrolled: set[Node] = set()

    def allows(self, node: Node) -> bool:
        return node not in self._unrolled

    def note(self, node: Node) -> None:
        self._chosen[node] = None

    def give_up_latest(self) -> bool:
        """Says whether there was one."""
        if not self._chosen:
            return False
        self._unrolled.add(self._chosen.popitem()[0])
        return True


class Loop:
    """What a step changes is found by trying it, and is then carried."""

    def __init__(self, b: ScriptBuilder, body: Body, count: Any, goes_on: Any) -> None:
        """The count is None if there is none."""
        self._b, self._body, self._goes_on = b, body, converted(b, goes_on, _BOOL)
        self._count = None if count is None else converted(b, count, _INT)
        self._below = count if isinstance(count, int | Expression) else None
        self._appended: dict[int, Growing] = {}  # lists that each step only adds to
        self.measures_sizes = False

    @property
    def runs(self) -> Value:
        return self._goes_on if self._count is None else self._goes_on & (self._count > 0)

    def emit(
        self, initial: Sequence[Any], reachable: Iterable[Any], *, is_strict: bool
    ) -> list[Any]:
        """Unless `is_strict`, a datum that changes its kind becomes unavailable."""
        self._variables, self._is_strict = Cell(tuple(initial)), is_strict
        with self._b.watching(self._variables, *reachable) as snapshot:
            self._snapshot, self._crossing = snapshot, Crossing(self._b, snapshot)
            while True:
                try:
                    self._attempt()
                except _WidenedError:
                    continue
                except RaisedError as raised:
                    self._b.insist(~self.runs, str(raised))
                return list(self._variables.value)

    def _attempt(self) -> None:
        with self._snapshot.trusting():
            b, initial, symbols = self._b, self._crossing.values({}), _count_symbols()
        carried, stacks = loop(b, self._step, initial, count=self._count, condition=self._goes_on)
        self.measures_sizes = _count_symbols() > symbols
        self._crossing.put(carried)
        for (at, form), stack in zip(self._appended.items(), stacks, strict=True):
            steps, each, *shape = stack.shape
            rows = b.reshape(stack, (steps * each, *shape))
            put(self._snapshot.places[at], form.built(iter([rows])))

    def _step(self, number: Value, carried: list[Value]) -> Step:
        b, crossing, snapshot = self._b, self._crossing, self._snapshot
        with b.undecided(snapshot):
            crossing.put(carried)
            before = snapshot.changes()
            goes_on, *successors = self._body(Number(number, self._below), self._variables.value)
            self._variables.value = tuple(successors)
            changes = snapshot.changes()
            stacked = [form.values(changes.pop(at))[0] for at, form in self._appended.items()]
            is_wider = crossing.widen(changes)
            if self._is_strict and crossing.misfits:
                raise MisfitError(crossing.misfits[0])
            if is_wider:
                raise _WidenedError
            following = crossing.values(changes)
            if self._find_appended(before, changes):
                raise _WidenedError
            return Step(following, stacked, converted(b, goes_on, _BOOL))

    def _find_appended(self, before: Changes, after: Changes) -> bool:
        """Such a list need not be carried, and so copied, from step to step."""
        found = {
            at: form
            for at, form in self._crossing.forms.items()
            if isinstance(form, Growing)
            and form.axis is None
            and isinstance(self._snapshot.places[at], list)
            and len(form.prefix) == len(self._snapshot.originals[at])
            and _only_gains(before[at], after[at])
        }
        for at in found:
            del self._crossing.forms[at]
        self._appended |= found
        return bool(found)


def _count_symbols() -> int:
    return len(Scope.current().definitions)


def _only_gains(before: list[Any], after: list[Any]) -> bool:
    run, gained = before[-1], after[len(before) :]
    return (
        bool(gained)
        and not lists.has_run(gained)
        and after[len(before) - 1] is run
        and not run.is_read
    )
