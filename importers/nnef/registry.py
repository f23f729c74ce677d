"""Which function imports each operation. The function's signature is the operation's."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from netkiln.dialect import Value
from netkiln.importers.nnef.arguments import bind, convert
from netkiln.importers.nnef.builder import Datum, NnefBuilder
from netkiln.importers.registry import F, Handler, Registry
from netkiln.support import concerning


@dataclass(frozen=True)
class NnefHandler(Handler):
    """`emit` takes a builder and the operation's parameters.

    A keyword-only `generic` receives the type in angle brackets. A parameter whose NNEF name is a
    keyword of Python ends in an underscore.
    """

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        _, *parameters = inspect.signature(self.emit).parameters.values()
        return {parameter.name.rstrip("_"): parameter for parameter in parameters}

    @cached_property
    def _required(self) -> dict[str, bool]:
        listed = self._parameters.items()
        return {name: p.default is p.empty for name, p in listed if p.kind != p.KEYWORD_ONLY}

    def arguments(
        self, b: NnefBuilder, positional: Sequence[Datum], named: Mapping[str, Datum]
    ) -> dict[str, Any]:
        converted = {}
        for name, datum in bind(self._required, positional, named).items():
            parameter = self._parameters[name]
            with concerning(f"argument {name!r}"):
                converted[parameter.name] = convert(b, datum, parameter.annotation)
        return converted

    def call(
        self,
        b: NnefBuilder,
        generic: str | None,
        positional: Sequence[Datum],
        named: Mapping[str, Datum],
    ) -> Datum:
        typed = {"generic": generic} if generic and "generic" in self._parameters else {}
        results = self.emit(b, **self.arguments(b, positional, named), **typed)
        return results if isinstance(results, Value) else list(results)


HANDLERS = Registry(NnefHandler)
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each


def operation(function: F) -> F:
    """Registers a function under its own name."""
    return handles(function.__name__.rstrip("_"))(function)
