"""A line as its handler sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.aten.images import per_axis
from netkiln.importers.flexflow.graph import Field, Graph, Line
from netkiln.importers.flexflow.settings import Settings, how_to_set
from netkiln.importers.flexflow.weights import Shapes, Tensors, Weights
from netkiln.importers.walk import Walk
from netkiln.support import NetkilnError, quoted, require
from netkiln.support.sizes import Expression

# What a node computes: a tensor, a number, a shape or the pieces of a split.
Datum: TypeAlias = Value | int | float | tuple["Datum", ...]
# A field in which the names of nodes have given way to their data.
Argument: TypeAlias = (
    Datum | slice | EllipsisType | tuple["Argument", ...] | list["Argument"] | None
)


@dataclass(frozen=True)
class Node:
    line: Line
    graph: Graph
    scope: Mapping[str, Datum]
    settings: Settings
    weights: Weights
    walk: Walk

    @property
    def inputs(self) -> list[Datum]:
        return [self._named(name) for name in self.line.inputs]

    def tensor(self, position: int = 0) -> Value:
        return as_tensor(self.inputs[position])

    def arguments(self, *counts: int) -> list[Argument]:
        """The fields, of which there must be one of `counts`, if any is given."""
        fields = self.line.fields
        expected = " or ".join(map(str, counts))
        require(not counts or len(fields) in counts, f"it has {len(fields)} fields, not {expected}")
        return [self._resolved(field) for field in fields]

    def integers(self, *counts: int) -> list[int]:
        return [as_integer(argument) for argument in self.arguments(*counts)]

    def sizes(self) -> tuple[int, ...]:
        """One integer a field, or all in one field."""
        arguments = self.arguments()
        return as_integers(arguments[0] if len(arguments) == 1 else arguments)

    def module(self, forms: Sequence[Shapes]) -> Tensors:
        """Its weights, in one of the `forms`."""
        tensors = self.weights.module(self.line, forms)
        for array in tensors.values():
            self.walk.read_weights(array)
        return tensors

    def assume(self, setting: str, default: Any, *, in_doubt: object = True) -> Any:
        """The override, or else the default, which the user hears of if it is `in_doubt`."""
        return self.settings.get(self.line.name, setting, default, in_doubt=bool(in_doubt))

    def choose(self, setting: str, choices: Sequence[str], *, in_doubt: object = True) -> str:
        """As `assume`, with the first choice as the default."""
        choice: str = self.assume(setting, choices[0], in_doubt=in_doubt)
        require(choice in choices, f"{setting} must be one of {quoted(choices)}, not {choice!r}")
        return choice

    def demand(self, setting: str, why: str, example: object) -> Any:
        """A setting for which no default is safe."""
        if not self.is_given(setting):
            raise NetkilnError(
                f"{why}; set it as in {how_to_set(self.line.name, setting, example)}"
            )
        return self.settings.get(self.line.name, setting)

    def is_given(self, setting: str) -> bool:
        return self.settings.is_given(self.line.name, setting)

    def _named(self, name: str) -> Datum:
        return self.scope[self.line.updated.get(name, name)]

    def _resolved(self, field: Field) -> Argument:
        match field:
            case str():
                return self._named(field)
            case slice():
                return slice(*map(self._resolved, (field.start, field.stop, field.step)))
            case tuple():
                return tuple(map(self._resolved, field))
            case list():
                return list(map(self._resolved, field))
        return field


def as_tensor(argument: Argument) -> Value:
    if not isinstance(argument, Value):
        raise NetkilnError(f"expected a tensor, not {argument!r:.80}")
    return argument


def as_integer(argument: object) -> int:
    if isinstance(argument, Expression):
        return argument
    if not isinstance(argument, int) or not -(2**63) <= argument < 2**63:
        kind = "the tensor " if isinstance(argument, Value) else ""
        raise NetkilnError(f"expected an integer, not {kind}{argument!r:.80}")
    return int(argument)


def as_integers(argument: object) -> tuple[int, ...]:
    return tuple(map(as_integer, argument if isinstance(argument, tuple | list) else [argument]))


def as_pair(argument: object) -> tuple[int, ...]:
    return per_axis(as_integers(argument), 2)
