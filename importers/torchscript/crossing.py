"""All that a branch, a loop or a run changes, as one list of values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from netkiln.dialect import Value
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.forms import Aliasing, Form, Misfit, Same
from netkiln.importers.torchscript.snapshot import Changes, Snapshot, put


class Crossing:
    """It starts out covering the snapshot's own contents, or else those in `first`."""

    def __init__(self, b: ScriptBuilder, snapshot: Snapshot, first: Mapping[int, Any] = {}) -> None:
        self._b, self._snapshot = b, snapshot
        self.forms: dict[int, Form] = {at: Same(b, snapshot, x) for at, x in first.items()}
        self._aliasing = self._count_aliases()

    def widen(self, changes: Changes) -> bool:
        """Makes it cover these too. Says whether what was last built from it was too narrow."""
        forms, originals = dict(self.forms), self._snapshot.originals
        for at in forms | changes:
            form = forms.get(at) or Same(self._b, self._snapshot, originals[at])
            self.forms[at] = form.widened(changes.get(at, originals[at]))
        for at in self.forms:  # a list may have turned out to be one of several that can pass
            self._b.check_changeable(self._snapshot.places[at])
        aliasing, self._aliasing = self._aliasing, self._count_aliases()
        return self.forms != forms or self._aliasing != aliasing

    def values(self, changes: Changes) -> list[Value]:
        contents = self._snapshot.originals | changes
        return [x for at, form in self.forms.items() for x in form.values(contents[at])]

    def put(self, values: Iterable[Value]) -> None:
        remaining = iter(values)
        for at, form in self.forms.items():
            put(self._snapshot.places[at], form.built(remaining))

    @property
    def misfits(self) -> list[str]:
        return [form.result.reason for form in self._leaves() if isinstance(form, Misfit)]

    def _count_aliases(self) -> tuple[int, int]:
        """The numbers of groups of tensors that may share memory, and of tensors in doubt."""
        examples = (form.example for form in self._leaves() if isinstance(form, Aliasing))
        memories = [tensor.memory for tensor in (*self._snapshot.tensors, *examples)]
        doubts = sum(tensor.memory.is_in_doubt for tensor in self._snapshot.tensors)
        return len({id(memory.possible_aliases) for memory in memories}), doubts

    def _leaves(self) -> Iterator[Form]:
        return (leaf for form in self.forms.values() for leaf in form.leaves())
