"""Attributes that `forward` changes, as the model's state."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.importers.branching import Branches
from netkiln.importers.torchscript.attributes import Scratch
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.crossing import Crossing
from netkiln.importers.torchscript.snapshot import UNINITIALIZED, Changes, Snapshot
from netkiln.importers.walk import Walk
from netkiln.support import NetkilnError, TensorSpec, concerning, require
from netkiln.support.sizes import measured_in, refuse

Outputs: TypeAlias = dict[str, Value]
Forward: TypeAlias = Callable[[Walk], Outputs]
_UNSTEADY = "an attribute that it changes must keep one type and shape after the first run"


def lasting_changes(b: ScriptBuilder, snapshot: Snapshot) -> Changes:
    """Those that a later run could notice."""
    b.check_stored(snapshot)
    changes = snapshot.changes().items()
    return {at: x for at, x in changes if not isinstance(snapshot.places[at], Scratch)}


class Stateful:
    """A state has fixed shapes. If the attributes start with others, a first run is a branch."""

    def __init__(self, b: ScriptBuilder, forward: Forward, snapshot: Snapshot) -> None:
        self._b, self._forward, self._snapshot = b, forward, snapshot
        self._states: list[Value] = []

    def emit(self, walk: Walk) -> tuple[Outputs, list[Value]]:
        """The outputs, and the updates."""
        crossing = Crossing(self._b, self._snapshot)
        try:
            initial = self._settle(crossing, lambda: crossing.values({}))
        except NetkilnError:
            with self._snapshot.trusting():
                outputs, successors = self._with_first_run_apart(walk)
        else:
            outputs, successors = self._run(crossing, list(map(self._state, initial)), walk)
        pairs = zip(self._states, successors, strict=True)
        return outputs, [self._b.emit(ops.Update(*pair)) for pair in pairs]

    def _with_first_run_apart(self, walk: Walk) -> tuple[Outputs, list[Value]]:
        b, snapshot = self._b, self._snapshot
        branches = Branches(b, self._state(b.constant(False)))
        with branches.arm(False), snapshot.applied({}):
            first_outputs, first = self._forward(walk), lasting_changes(b, snapshot)
        crossing = Crossing(b, snapshot, dict.fromkeys(first, UNINITIALIZED))
        crossing.widen(first)
        after = Snapshot()
        after.include(tuple(first.values()))

        def after_first() -> list[Value]:
            with branches.arm(False), snapshot.applied(first), after.trusting():
                return crossing.values(first)

        blanks = (np.zeros(x.shape, x.dtype) for x in self._settle(crossing, after_first))
        states = [self._state(b.constant(blank)) for blank in blanks]
        with branches.arm(True), snapshot.applied({}):
            outputs, successors = self._run(crossing, states, Walk())
        require([*outputs] == [*first_outputs], "its first run has other outputs than the rest")
        joined = branches.join(
            [*outputs.values(), *successors], [*first_outputs.values(), *after_first()]
        )
        return dict(zip(outputs, joined, strict=False)), [b.constant(True), *joined[len(outputs) :]]

    def _settle(self, crossing: Crossing, start: Callable[[], list[Value]]) -> list[Value]:
        """Widens the crossing until a run that starts within it also ends there."""
        b, snapshot = self._b, self._snapshot
        while True:
            initial = start()
            specs = [_fixed(x.spec) for x in initial]
            with Branches(b, b.constant(True)).arm(True), snapshot.applied({}):  # is never joined
                crossing.put(map(b.placeholder, specs))
                self._forward(Walk())
                changes = lasting_changes(b, snapshot)
                is_wider = crossing.widen(changes)
                require(not crossing.misfits, f"{_UNSTEADY}, but {''.join(crossing.misfits[:1])}")
                if not is_wider:
                    for old, new in zip(specs, crossing.values(changes), strict=True):
                        require(old == _fixed(new.spec), f"{_UNSTEADY}, but {old} becomes {new}")
                    return initial

    def _run(
        self, crossing: Crossing, states: list[Value], walk: Walk
    ) -> tuple[Outputs, list[Value]]:
        crossing.put(states)
        return self._forward(walk), crossing.values(self._snapshot.changes())

    def _state(self, initial: Value) -> Value:
        contents = self._b.constant(self._b.known(initial))
        self._states.append(self._b.emit(ops.State(contents, f"attribute{len(self._states)}")))
        return self._states[-1]


def _fixed(spec: TensorSpec) -> TensorSpec:
    require(not measured_in(*spec.shape), f"{_UNSTEADY}, but one's depends on a tensor's values")
    if spec.has_symbols:
        with concerning(_UNSTEADY):
            refuse(*spec.shape)
    return spec
