"""The syntax tree. Expressions know their place in the file wherever they can fail."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, TypeAlias


class Place(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Expression:
    def walk(self) -> Iterator[Expression]:
        """This expression, and all those within it."""
        pending: list[object] = [self]
        while pending:
            match node := pending.pop():
                case Expression():
                    yield node
                    pending += (getattr(node, field.name) for field in reversed(fields(node)))
                case dict():
                    pending += node.values()
                case list():
                    pending += reversed(node)


@dataclass(frozen=True)
class Literal(Expression):
    value: bool | int | float | str


@dataclass(frozen=True)
class Name(Expression):
    place: Place
    name: str


@dataclass(frozen=True)
class Items(Expression):
    """An array or a tuple."""

    items: list[Expression]


@dataclass(frozen=True)
class Operator(Expression):
    place: Place
    symbol: str
    operands: list[Expression]


@dataclass(frozen=True)
class Conditional(Expression):
    chosen: Expression
    condition: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Comprehension(Expression):
    iterators: dict[str, Expression]
    condition: Expression | None
    item: Expression


@dataclass(frozen=True)
class Subscript(Expression):
    sequence: Expression
    index: Expression


@dataclass(frozen=True)
class Subrange(Expression):
    sequence: Expression
    start: Expression | None
    stop: Expression | None


@dataclass(frozen=True)
class Invocation(Expression):
    place: Place
    name: str
    generic: str | None
    positional: list[Expression]
    named: dict[str, Expression]

    def argument(self, position: int, name: str) -> Expression | None:
        return (
            self.positional[position] if position < len(self.positional) else self.named.get(name)
        )


Target: TypeAlias = "Name | list[Target]"


def names_in(target: Target) -> list[Name]:
    return [target] if isinstance(target, Name) else [n for t in target for n in names_in(t)]


@dataclass(frozen=True)
class Assignment:
    target: Target
    value: Expression

    @property
    def place(self) -> Place:
        return names_in(self.target)[0].place

    @property
    def writes(self) -> list[str]:
        return [name.name for name in names_in(self.target)]

    @property
    def reads(self) -> list[str]:
        return [node.name for node in self.value.walk() if isinstance(node, Name)]

    def invocation_of(self, *operations: str) -> Invocation | None:
        value = self.value
        return value if isinstance(value, Invocation) and value.name in operations else None


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # as written, without spaces
    default: Expression | None


@dataclass(frozen=True)
class Fragment:
    place: Place
    name: str
    default_generic: str | None
    parameters: list[Parameter]
    results: list[Parameter]
    body: list[Assignment] | None


@dataclass(frozen=True)
class Graph:
    place: Place
    inputs: list[str]
    outputs: list[str]
    body: list[Assignment]


@dataclass(frozen=True)
class Document:
    extensions: list[str]
    fragments: dict[str, Fragment]
    graph: Graph
