"""What an importer is asked, and what it must offer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from netkiln.dialect import Program
from netkiln.importers.walk import Walk
from netkiln.support import Shape, TensorSpec
from netkiln.support.assumptions import Assumption
from netkiln.support.specs import Seeded


@dataclass(frozen=True)
class Request:
    model: Path
    weights: Path | Seeded | None
    inputs: dict[str, TensorSpec | Shape]  # a bare shape leaves the type to the model
    outputs: tuple[str, ...]  # empty for the model's own
    overrides: Mapping[str, Mapping[str, object]]  # by node, then by setting
    state: Mapping[str, str] = field(default_factory=dict)  # by input, the output that it takes
    bounds: Mapping[str, int] = field(default_factory=dict)  # by symbol
    walk: Walk = field(default_factory=Walk)
    max_feature_length: int | None = None  # for the shape rules of Glow's private operators
    numbers: Mapping[str, bool | int | float] = field(default_factory=dict)  # fixed arguments
    format: str | None = None  # if it is not left to `recognizes`
    contents: bytes | None = None  # of a model that is no file, which `model` then only names
    input_names: tuple[str, ...] = ()  # in order, in place of an exported module's placeholders
    least_sizes: Mapping[str, int] = field(default_factory=dict)  # of an exported module's symbols

    def input_specs(self, declared: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
        """The inputs that the model declares, overridden by the user's."""
        specs = dict(declared)
        for name, given in self.inputs.items():
            dtype = declared[name].dtype if name in declared else "float32"
            specs[name] = given if isinstance(given, TensorSpec) else TensorSpec(given, dtype)
        return specs


class Imported(NamedTuple):
    program: Program
    assumptions: tuple[Assumption, ...] = ()


class Format(Protocol):
    """An importer's package."""

    FILES: str  # how its files are named, for messages

    def recognizes(self, path: Path) -> bool: ...

    def import_model(self, request: Request) -> Imported: ...
