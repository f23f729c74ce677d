"""Which function imports each operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from netkiln.dialect import Builder
from netkiln.importers.caffe2.blobs import Blob
from netkiln.importers.caffe2.node import Node

Results: TypeAlias = Blob | Sequence[Blob] | dict[str, Blob]  # by position, or by name
F = TypeVar("F", bound=Callable[..., Results])


@dataclass(frozen=True)
class Handler:
    emit: Callable[[Builder, Node], Results]
    family: str  # the defining module
    side_outputs: bool  # whether outputs after the first are bookkeeping


HANDLERS: dict[str, Handler] = {}


def handles(*types: str, side_outputs: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in types:
            _add(name, Handler(function, function.__module__, side_outputs))
        return function

    return register


def handles_each(table: Mapping[str, Any], *, side_outputs: bool = False) -> Callable[[F], F]:
    """Registers a family. The function's first parameter is the operator's entry in `table`."""

    def register(function: F) -> F:
        for name, entry in table.items():
            _add(name, Handler(partial(function, entry), function.__module__, side_outputs))
        return function

    return register


def _add(name: str, handler: Handler) -> None:
    assert name not in HANDLERS, f"{name} has two handlers"
    HANDLERS[name] = handler
