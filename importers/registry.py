"""Which function imports each operator of a format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar


@dataclass(frozen=True)
class Handler:
    """A format's subclass adds its traits, and the way in which `emit` is called."""

    emit: Callable[..., Any]
    family: str  # the defining module


F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Handler)


class Registry(dict[str, H]):
    def __init__(self, handler: Callable[..., H]) -> None:
        self._handler = handler

    def handles(self, *operators: str, **traits: Any) -> Callable[[F], F]:
        def register(function: F) -> F:
            for operator in operators:
                self._add(operator, self._handler(function, function.__module__, **traits))
            return function

        return register

    def handles_each(self, table: Mapping[str, Any], **traits: Any) -> Callable[[F], F]:
        """Registers a family. The function's first parameter is the operator's entry in `table`."""

        def register(function: F) -> F:
            for operator, entry in table.items():
                emit = partial(function, entry)
                self._add(operator, self._handler(emit, function.__module__, **traits))
            return function

        return register

    def _add(self, operator: str, handler: H) -> None:
        assert operator not in self, f"{operator} has two handlers"
        self[operator] = handler
