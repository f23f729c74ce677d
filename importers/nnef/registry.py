"""Which function imports each operation. The function's signature is the operation's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from netkiln.dialect import Value
from netkiln.importers.arguments import bind, parameters_of
from netkiln.importers.nnef.arguments import adapted
from netkiln.importers.nnef.builder import Datum, NnefBuilder
from netkiln.importers.registry import F, Handler, Registry


@dataclass(frozen=True)
class NnefHandler(Handler):
    """`emit` takes a builder and the operation's parameters.

    A keyword-only `generic` receives the type in angle brackets.
    """

    def arguments(
        self, b: NnefBuilder, positional: Sequence[Datum], named: Mapping[str, Datum]
    ) -> dict[str, Any]:
        return bind(self.emit, positional, named, partial(adapted, b)).arguments

    def call(
        self,
        b: NnefBuilder,
        generic: str | None,
        positional: Sequence[Datum],
        named: Mapping[str, Datum],
    ) -> Datum:
        typed = {"generic": generic} if generic and "generic" in parameters_of(self.emit) else {}
        results = self.emit(b, **self.arguments(b, positional, {**named, **typed}))
        return results if isinstance(results, Value) else list(results)


HANDLERS = Registry(NnefHandler)
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each


def operation(function: F) -> F:
    """Registers a function under its own name."""
    return handles(function.__name__.rstrip("_"))(function)
