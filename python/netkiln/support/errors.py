"""The error that users see, and helpers to word it."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


class NetkilnError(Exception):
    """A failure that the user can mend. The message names the cause and the way out."""


class Deferred(ABC):
    """A condition that only a run can decide."""

    @abstractmethod
    def defer(self, message: str) -> None: ...


def require(condition: object, message: str) -> None:
    if condition is True:
        return
    if isinstance(condition, Deferred):
        condition.defer(message)
    elif not condition:
        raise NetkilnError(message)


def require_all(conditions: Iterable[object], message: str) -> None:
    """Unlike `all`, it lets each condition wait for a run."""
    for condition in conditions:
        require(condition, message)


def require_choice(given: object, choices: Collection[str], name: str) -> None:
    is_known = isinstance(given, str) and given in choices
    require(is_known, f"unknown {name} {given!r:.40}; use one of {quoted(choices)}")


def whole_number(given: Any, name: str, least: int, most: float = math.inf) -> int:
    """A user's argument, which may be one of NumPy's integers."""
    with suppress(TypeError):
        if least <= (number := operator.index(given)) <= most and not isinstance(given, bool):
            return number
    bounds = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
    raise NetkilnError(f"{name} must be a whole number {bounds}, not {given!r:.40}")


@contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Prefixes errors with the file or node that they are about."""
    try:
        yield
    except NetkilnError as error:
        error.args = (f"{subject}: {error}",)
        raise


@contextmanager
def advising(remedy: str) -> Iterator[None]:
    """Adds a sentence to errors, unless it is empty."""
    try:
        yield
    except NetkilnError as error:
        if remedy:
            error.args = (f"{error}. {remedy}",)
        raise


def quoted(names: Iterable[str], most: int = 8) -> str:
    """Lists names for a message."""
    shown = [repr(name) for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most} more"
    return ", ".join(shown) or "none"


def printable(text: str) -> str:
    """Spells out control characters, which a terminal or a drawing would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
