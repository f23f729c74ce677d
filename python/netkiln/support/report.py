"""What `inspect` finds out about a model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from netkiln.support.assumptions import Assumption
from netkiln.support.sizes import Expression
from netkiln.support.specs import TensorSpec

Status: TypeAlias = Literal["ok", "unsupported", "skipped", "refused", "unknown"]
Tensors: TypeAlias = dict[str, TensorSpec | None]  # None where the shape is unknown


@dataclass(frozen=True)
class NodeReport:
    name: str
    operator: str
    place: str
    family: str
    status: Status
    reason: str  # why it was refused
    inputs: Tensors
    outputs: Tensors
    parameters: int
    multiply_adds: int | None
    cuts: tuple[str, ...] = ()  # the names by which `outputs=` gives its results


@dataclass(frozen=True)
class UnsupportedOperator:
    operator: str
    count: int
    first: str

    def __str__(self) -> str:
        return f"{self.operator} x{self.count}, first {self.first}"


@dataclass(frozen=True)
class Report:
    """A model's nodes with their shapes and costs. docs/inspecting.md describes the fields."""

    inputs: Tensors
    outputs: Tensors
    nodes: tuple[NodeReport, ...]
    parameters: int
    unsupported: tuple[UnsupportedOperator, ...]
    assumptions: tuple[Assumption, ...]
    requirements: tuple[str, ...] = ()  # of the symbols
    weight_bytes: int = 0  # that the parameters take

    @property
    def multiply_adds(self) -> int:
        """Of the nodes whose shapes are known."""
        return sum(node.multiply_adds or 0 for node in self.nodes)

    def to_json(self) -> str:
        totals = {"multiply_adds": self.multiply_adds}
        return json.dumps(_plain(vars(self) | totals), indent=1)


def _plain(item: Any) -> Any:
    match item:
        case TensorSpec():
            return {"shape": _plain(item.shape), "dtype": item.dtype.name}
        case NodeReport() | UnsupportedOperator():
            return _plain(vars(item))
        case Assumption():
            return item._asdict()
        case Expression():
            return str(item)
        case Mapping():
            return {key: _plain(value) for key, value in item.items()}
        case tuple():
            return list(map(_plain, item))
    return item


def shape_text(spec: TensorSpec | None) -> str:
    return "unknown" if spec is None else str(spec)
