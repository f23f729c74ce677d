"""Parameters, buffers and constants. Those that the program changes are its state."""

import copy
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.export.archive import Archive
from netkiln.support import Array, concerning, require


class _Entry(NamedTuple):
    key: str
    array: Array
    initial: Value
    tensor: Tensor
    original: Tensor  # a copy, which no operator has been given


class Stored:
    def __init__(self, b: Builder, archive: Archive, state: Collection[str]) -> None:
        self._b, self._archive, self._state = b, archive, state
        self._entries: dict[int, _Entry] = {}

    def tensor(self, key: str) -> Tensor | ComplexTensor:
        """Tied weights are one tensor."""
        array = self._archive.tensor(key)
        if np.iscomplexobj(array):
            parts = map(self._b.constant, (array.real, array.imag))
            return ComplexTensor(*(Tensor(x, is_constant=True) for x in parts))
        if id(array) not in self._entries:
            value = self._b.constant(array)
            if key in self._state:
                value = self._b.emit(ops.State(value, f"buffer{len(self._entries)}"))
            tensor = Tensor(value, has_known_strides=array.flags.c_contiguous)
            self._entries[id(array)] = _Entry(key, array, value, tensor, copy.copy(tensor))
        return self._entries[id(array)].tensor

    def changed(self) -> set[str]:
        """The keys. A change must be one that a state can follow."""
        entries = self._entries.values()
        changed = [x for x in entries if x.original.memory.value is not x.initial]
        for entry in entries:
            with concerning(repr(entry.key)):
                others = (x for x in changed if x is not entry)
                overlaps = any(np.may_share_memory(entry.array, x.array) for x in others)
                require(
                    not (overlaps or entry.original.memory.is_in_doubt),
                    "it may share memory with a tensor that is changed in place; clone() that",
                )
                require(entry.tensor.is_alike(entry.original), "each run changes its shape")
        return {entry.key for entry in changed}

    def updates(self) -> list[Value]:
        state = (entry for entry in self._entries.values() if entry.key in self._state)
        return [self._b.emit(ops.Update(entry.initial, entry.tensor.value)) for entry in state]
