"""Which function imports each operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from netkiln.dialect import Builder
from netkiln.importers.fx.node import Datum, Node
from netkiln.importers.fx.settings import KINDS

F = TypeVar("F", bound=Callable[[Builder, Node], Datum])


@dataclass(frozen=True)
class Handler:
    emit: Callable[[Builder, Node], Datum]
    family: str  # the defining module
    inputs: int | None  # None for any number
    settings: tuple[str, ...]  # what an override may set
    # Other functions that FlexFlow, matching by substring, writes as this operator.
    impostors: tuple[str, ...]


HANDLERS: dict[str, Handler] = {}


def handles(
    *ops: str, inputs: int | None = 1, settings: str = "", impostors: str = ""
) -> Callable[[F], F]:
    assert KINDS.keys() >= set(settings.split())

    def register(function: F) -> F:
        for op in ops:
            assert op not in HANDLERS, f"{op} has two handlers"
            lists = tuple(settings.split()), tuple(impostors.split())
            HANDLERS[op] = Handler(function, function.__module__, inputs, *lists)
        return function

    return register
