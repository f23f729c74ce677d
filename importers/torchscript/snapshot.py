"""What a script can change, as it stood before a branch, a loop or a run."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from netkiln.dialect.bindings import ir
from netkiln.dialect.scope import Scope
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.tensors import Memory, Tensor
from netkiln.importers.torchscript.lists import Run
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, require

UNINITIALIZED = Unavailable("it reads a variable that has no value")


@dataclass(eq=False)
class Cell:
    """A variable or an attribute."""

    value: Any = UNINITIALIZED


class Instance(dict[str, Any]):
    """The attributes of an object of a scripted class."""


Place: TypeAlias = Cell | Memory | list[Any] | dict[Any, Any]
Changes: TypeAlias = dict[int, Any]  # new contents, by the `id` of their place


def contents_of(place: Place) -> Any:
    return copy.copy(place) if isinstance(place, list | dict) else place.value


def put(place: Place, contents: Any) -> None:
    if not isinstance(place, list | dict):
        place.value = contents
    elif isinstance(contents, Unavailable):
        raise NetkilnError(
            f"it changes a list or a dict in a way that cannot be followed: {contents.reason}"
        )
    elif isinstance(place, list):
        place[:] = contents
    else:
        place.clear()
        place.update(contents)


def _holds(place: Place, contents: Any) -> bool:
    if not isinstance(place, list | dict):
        return place.value is contents
    now, before = ([*x, *x.values()] if isinstance(x, dict) else x for x in (place, contents))
    return list(map(id, now)) == list(map(id, before))


class Snapshot:
    def __init__(self) -> None:
        self.places: dict[int, Place] = {}
        self.originals: Changes = {}
        self._tensors: dict[Tensor, Tensor] = {}  # since a view remembers its latest value
        self._doubts: dict[Memory, bool] = {}
        self.is_inner = Scope.current().nest(ir.InsertionPoint.current.block).defines

    def include(self, datum: Any) -> None:
        """With all that can be reached from it."""
        match datum:
            case Tensor():
                self._tensors.setdefault(datum, copy.copy(datum))
                self._doubts.setdefault(datum.memory, datum.memory.is_in_doubt)
                self.include(datum.memory)
            case Run():
                self.include(datum.cells)
            case tuple() | ComplexTensor():
                for item in datum:
                    self.include(item)
            case Cell() | Memory() | list() | dict() if id(datum) not in self.places:
                self.places[id(datum)] = datum
                self.originals[id(datum)] = contents = contents_of(datum)
                items = contents.values() if isinstance(datum, dict) else contents
                self.include(tuple(items) if isinstance(datum, list | dict) else contents)

    @property
    def tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def changes(self) -> Changes:
        require(
            all(now.is_alike(before) for now, before in self._tensors.items()),
            "whether it changes a tensor's shape in place depends on the run",
        )
        changed = (at for at, place in self.places.items() if not _holds(place, self.originals[at]))
        return {at: contents_of(self.places[at]) for at in changed}

    @contextmanager
    def applied(self, changes: Changes) -> Iterator[None]:
        """Makes the changes for a while. Afterwards all but doubts is as it was at first."""
        try:
            for at, contents in changes.items():
                put(self.places[at], contents)
            yield
        finally:
            for at, place in self.places.items():
                put(place, self.originals[at])
            for now, before in self._tensors.items():
                now.become(before)

    @contextmanager
    def trusting(self) -> Iterator[None]:
        """For a while, lifts the doubts that have arisen since. They concern later reads only."""
        lifted = [x for x, was_in_doubt in self._doubts.items() if x.is_in_doubt > was_in_doubt]
        for memory in lifted:
            memory.is_in_doubt = False
        try:
            yield
        finally:
            for memory in lifted:
                memory.is_in_doubt = True
