"""A graph together with what it refers to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from netkiln.importers.torchscript.graph import Block


@dataclass(frozen=True, eq=False)
class Module:
    """`read` takes an attribute's name and type, and gives a tensor as an array."""

    read: Callable[[str, str], Any]

    def __repr__(self) -> str:
        return "a module"


@dataclass(frozen=True)
class Script:
    graph: Block
    module: Module
    constants: Mapping[str, Any] = field(default_factory=dict)  # exact, unlike the printed ones
    argument_names: Mapping[str, str] = field(default_factory=dict)  # by the graph's names
    defaults: Mapping[str, Any] = field(default_factory=dict)  # likewise
