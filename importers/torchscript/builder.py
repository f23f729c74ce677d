"""What the handlers of TorchScript's own nodes build with."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.bindings import ir
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript import literals
from netkiln.importers.torchscript.attributes import Attributes
from netkiln.importers.torchscript.graph import Node
from netkiln.importers.torchscript.script import Module, Script
from netkiln.importers.torchscript.snapshot import Cell, Snapshot
from netkiln.importers.walk import Walk
from netkiln.support import Array, NetkilnError, require


class RaisedError(Exception):
    """The script raises an exception, in a branch or a loop that a run need not enter."""


class ScriptBuilder(AtenBuilder):
    node: Node  # the one in progress

    def __init__(
        self, weights: dict[str, Array], script: Script, walk: Walk, max_feature_length: int | None
    ) -> None:
        super().__init__(weights, walk)
        self.script = script
        self.max_feature_length = max_feature_length
        self._attributes = Attributes(script.graph, partial(self.stored, is_constant=False))
        self._is_certain = True  # that a run comes to the node in progress
        self._entry = ir.InsertionPoint.current.block
        self._unchangeable: dict[int, tuple[object, str]] = {}  # lists and dicts, with the reason
        self._stored: dict[int, tuple[Array, Tensor]] = {}
        self._snapshots: list[Snapshot] = []
        # It passes through the check of each exception, and the outputs depend on it.
        self._token = Cell()

    def stored(self, item: Any, *, is_constant: bool = True) -> Any:
        """Makes tensors of the arrays in a constant or an attribute."""
        match item:
            case np.ndarray():
                if id(item) not in self._stored:
                    self._stored[id(item)] = item, self._tensor(item, is_constant)
                return self._stored[id(item)][1]
            case list() | tuple():
                item = type(item)(self.stored(x, is_constant=is_constant) for x in item)
            case dict():
                item = {key: self.stored(x, is_constant=is_constant) for key, x in item.items()}
        if is_constant:
            reason = "it changes a list or a dict that the model stores, so runs could differ"
            self._unchangeable[id(item)] = item, reason
        return item

    def _tensor(self, array: Array, is_constant: bool) -> Tensor:
        """It may be read again outside the region in progress."""
        here = ir.InsertionPoint.current
        with here if here.block == self._entry else ir.InsertionPoint.at_block_begin(self._entry):
            value = self.constant(array)
        return Tensor(value, is_constant=is_constant, has_known_strides=array.flags.c_contiguous)

    def check_stored(self, snapshot: Snapshot) -> None:
        """A write to a stored tensor must be one that its state can follow."""
        changed = snapshot.changes()
        for array, tensor in self._stored.values():
            others = (other for other, _ in self._stored.values() if other is not array)
            overlaps = id(tensor.memory) in changed and any(
                np.may_share_memory(array, other) for other in others
            )
            require(
                not (overlaps or (tensor.memory.is_in_doubt and not tensor.memory.is_constant)),
                f"it changes in place a tensor that may share memory with a stored {tensor}; "
                "clone() it first",
            )

    def note_undecided(self, container: object) -> None:
        reason = "which list or dict it changes depends on the run; change a copy"
        self._unchangeable.setdefault(id(container), (container, reason))

    def check_changeable(self, container: object) -> None:
        if isinstance(container, list | dict) and id(container) in self._unchangeable:
            raise NetkilnError(self._unchangeable[id(container)][1])

    def attribute(self, name: str, type: str) -> Any:
        require(name in self.node.attributes, f"the attribute {name!r} is missing")
        return literals.constant(self.node.attributes[name], type)

    def module_attribute(self, module: Module, type: str | None = None) -> Cell:
        """The one that the node in progress names."""
        found = self._attributes.find(module, self.attribute("name", "str"), type)
        for snapshot in self._snapshots:
            snapshot.include(found)
        return found

    @contextmanager
    def watching(self, *reachable: Any) -> Iterator[Snapshot]:
        """The snapshot also takes in the modules' attributes, as they are met."""
        self._snapshots.append(snapshot := Snapshot())
        snapshot.include((*reachable, self._token) if len(self._snapshots) > 1 else reachable)
        try:
            yield snapshot
        finally:
            self._snapshots.pop()

    @contextmanager
    def undecided(self, snapshot: Snapshot) -> Iterator[None]:
        """Around a region that a run may pass over. Its changes are taken back."""
        outer, self._is_certain = self._is_certain, False
        try:
            with snapshot.applied({}):
                yield
        finally:
            self._is_certain = outer

    def begin_run(self, walk: Walk) -> None:
        self.walk, self._token.value = walk, self.constant(True)

    def fail(self, message: str) -> NoReturn:
        raise NetkilnError(message) if self._is_certain else RaisedError(message)

    def insist(self, condition: Value, message: str) -> None:
        if (known := self.computed(condition)) is not None and not known:
            self.fail(message)
        self._token.value = self.check(self._token.value, condition, message)

    def unless_raised(self, x: Value) -> Value:
        return self.check(x, self._token.value, "the model raises an exception")
