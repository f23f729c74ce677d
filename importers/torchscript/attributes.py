"""The attributes of a script's modules."""

from collections.abc import Callable, Iterator
from typing import Any

from netkiln.importers.torchscript import literals
from netkiln.importers.torchscript.graph import Block
from netkiln.importers.torchscript.script import Module
from netkiln.importers.torchscript.snapshot import Cell
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError


class Scratch(Cell):
    """An attribute that is always set before it is read, and so is no state."""


class Attributes:
    def __init__(self, graph: Block, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._found: dict[tuple[Module, str], Cell] = {}
        self._lasting = set(_read_before_set(graph, set()))

    def find(self, module: Module, name: str, type: str | None) -> Cell:
        """Without a type it is about to be set, and so need not have a value."""
        if (module, name) not in self._found:
            try:
                initial = self._convert(module.read(name, type or "Tensor"))
            except NetkilnError as error:
                if type:
                    raise
                initial = Unavailable(str(error))
            self._found[module, name] = (Cell if name in self._lasting else Scratch)(initial)
        return self._found[module, name]


def _read_before_set(block: Block, are_set: set[tuple[str, str]]) -> Iterator[str]:
    for node in block.nodes:
        if node.kind in ("prim::GetAttr", "prim::SetAttr") and node.inputs:
            name = node.attributes.get("name", "")
            if node.kind == "prim::SetAttr":
                are_set.add((node.inputs[0], name))
            elif name and (node.inputs[0], name) not in are_set:
                yield literals.constant(name, "str")
        for inner in filter(None, (*node.blocks, node.subgraph)):
            yield from _read_before_set(inner, set(are_set))
