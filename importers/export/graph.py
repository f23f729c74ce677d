"""An exported program, as far as an import needs it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from netkiln.importers.export.trees import KeyPath

Extent: TypeAlias = int | str  # a number, or SymPy's `srepr` of an expression
_IN_PLACE = re.compile(r"[^_]_\.|\.__i[a-z]+__\.")


@dataclass(frozen=True)
class Name:
    """An argument that a node or an input defines. It is distinct from those of other graphs."""

    text: str


class TensorType(NamedTuple):
    element: str  # PyTorch's name
    sizes: list[Extent]
    strides: list[Extent]
    offset: Extent


@dataclass(frozen=True, eq=False)
class Node:
    """An argument is a `Name`, a `Graph`, a literal as TorchScript has it, or a list of those."""

    name: str
    target: str  # such as `aten.add.Tensor`
    arguments: list[tuple[str, Any]]
    outputs: list[Any]
    source: str  # the line of Python that made it, if the file says

    @cached_property
    def reads(self) -> list[str]:
        return names_in([argument for _, argument in self.arguments])

    @cached_property
    def defines(self) -> list[str]:
        return names_in(self.outputs)

    @property
    def is_in_place(self) -> bool:
        return bool(_IN_PLACE.search(self.target))

    @cached_property
    def has_effect(self) -> bool:
        """It changes a tensor, or it is an assertion."""
        is_nested = any(node.has_effect for graph in self.subgraphs for node in graph.nodes)
        return is_nested or self.is_in_place or not self.defines

    @property
    def subgraphs(self) -> list[Graph]:
        return [argument for _, argument in self.arguments if isinstance(argument, Graph)]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.target}){self.source and f' from {self.source}'}"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: list[Any]
    nodes: list[Node]
    outputs: list[Any]
    types: Mapping[str, TensorType]

    @property
    def defined(self) -> list[str]:
        return names_in(self.inputs) + [name for node in self.nodes for name in node.defines]

    def changes_to(self, names: Iterable[str]) -> list[str]:
        """The results of the nodes that may change these tensors in place, or a view of them."""
        aliases, results = set(names), list[str]()
        for node in self.nodes:
            tensors = [name for name in node.reads if name in self.types]
            if not aliases.isdisjoint(tensors if node.subgraphs else tensors[:1]):
                results += node.defines * node.has_effect
                aliases.update(node.defines * (node.has_effect or len(tensors) == 1))
        return results

    def needed_for(self, names: Iterable[str], *, stops_there: bool = False) -> list[Node]:
        """With those that have an effect, unless it `stops_there` and they come later."""
        wanted, needed = set(names), list[Node]()
        for node in reversed(self.nodes):
            is_run = bool(needed) or not stops_there
            if (is_run and node.has_effect) or not wanted.isdisjoint(node.defines):
                needed.append(node)
                wanted.update(node.reads)
        return needed[::-1]


class Input(NamedTuple):
    name: str
    path: KeyPath  # within the arguments of `forward`


class Range(NamedTuple):
    least: int | None
    most: int | None


@dataclass(frozen=True)
class Exported:
    graph: Graph
    inputs: list[Input]
    fixed: dict[str, Any]  # the arguments that were no tensors, and are written into the nodes
    stored: dict[str, str]  # for each parameter, buffer and constant, its key in the archive
    outputs: dict[str, Any]
    mutations: dict[str, Name]  # the new contents of stored tensors
    ranges: dict[str, Range]  # by an expression in Python's syntax
    guards: list[str]
    integers: dict[str, Extent]  # what each name of an integer stands for


def names_in(arguments: list[Any]) -> list[str]:
    def walk(item: Any) -> Iterator[str]:
        if isinstance(item, Name):
            yield item.text
        for inner in item if isinstance(item, list) else ():
            yield from walk(inner)

    return list(walk(arguments))
