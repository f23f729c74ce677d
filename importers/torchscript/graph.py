"""A TorchScript graph, as it is printed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple


class Variable(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    outputs: list[Variable]
    inputs: list[str]
    attributes: dict[str, str]  # as printed
    line: int
    module: str  # the path of the one that it belongs to, if that is known
    blocks: list["Block"] = field(default_factory=list)
    subgraph: "Block | None" = None  # of a fusion group

    @property
    def name(self) -> str:
        own = f"%{self.outputs[0].name}" if self.outputs else f"line {self.line}"
        return f"{self.module} {own}".lstrip()

    @cached_property
    def free_names(self) -> list[str]:
        """Those that its blocks take from outside."""
        return [name for block in self.blocks for name in block.free_names()]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.kind})"


@dataclass(frozen=True)
class Block:
    parameters: list[Variable]
    nodes: list[Node]
    results: list[str]

    def free_names(self) -> list[str]:
        used = [name for node in self.nodes for name in (*node.inputs, *node.free_names)]
        outputs = (output for node in self.nodes for output in node.outputs)
        own = {variable.name for variable in (*self.parameters, *outputs)}
        return [name for name in dict.fromkeys([*used, *self.results]) if name not in own]
