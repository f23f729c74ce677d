"""What the text leaves out: the user's overrides, and a record of what was assumed instead."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np

from netkiln.support import NetkilnError, concerning, quoted, require
from netkiln.support.assumptions import Assumption

Overrides: TypeAlias = Mapping[str, Mapping[str, object]]


@dataclass(frozen=True)
class Kind:
    description: str
    accepts: Callable[[Any], bool]
    is_text: bool = False

    def read(self, value: object) -> Any:
        """The command line gives every value as text."""
        if isinstance(value, str):
            spelled = {"true": True, "false": False, "none": None}
            if value.lower() in spelled and self.accepts(spelled[value.lower()]):
                value = spelled[value.lower()]
            elif not self.is_text:
                value = _literal(value)
        value = _plain(value)
        require(self.accepts(value), f"expected {self.description}, not {value!r}")
        return value

    def or_none(self) -> "Kind":
        return Kind(
            f"{self.description}, or None", lambda v: v is None or self.accepts(v), self.is_text
        )


def _plain(value: object) -> object:
    """With Python's numbers for NumPy's, and a tuple for a list."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return text


def _is_integers(value: object) -> bool:
    return all(type(item) is int for item in (value if isinstance(value, tuple) else [value]))


_FLAG = Kind("True or False", lambda v: isinstance(v, bool))
_INTEGER = Kind("an integer", lambda v: type(v) is int)
_INTEGERS = Kind("one or more integers", _is_integers)
_NUMBER = Kind("a number", lambda v: isinstance(v, int | float) and not isinstance(v, bool))
_TEXT = Kind("a name", lambda v: isinstance(v, str), is_text=True)

# docs/flexflow.md has their meanings.
KINDS = {
    "alpha": _NUMBER,
    "approximate": _TEXT,
    "axis": _INTEGERS,
    "ceil_mode": _FLAG,
    "count_include_pad": _FLAG,
    "dilation": _INTEGERS,
    "divisor_override": _INTEGER.or_none(),
    "end_axis": _INTEGER,
    "epsilon": _NUMBER,
    "function": _TEXT,
    "inplace": _FLAG,
    "max_norm": _NUMBER.or_none(),
    "negative_slope": _NUMBER,
    "output_size": _INTEGERS.or_none(),
    "padding": Kind(
        "'same', 'valid' or integers", lambda v: v in ("same", "valid") or _is_integers(v)
    ),
    "padding_mode": _TEXT,
    "reverse": _FLAG,
    "shape": _INTEGERS,
    "size": _INTEGERS,
    "track_running_stats": _FLAG,
    "weight": _TEXT.or_none(),
}


class Settings:
    """`offered` names the settings of each node. A node's name in `overrides` may be a pattern."""

    def __init__(self, overrides: Overrides, offered: Mapping[str, tuple[str, ...]]) -> None:
        self._given: dict[tuple[str, str], Any] = {}
        self._assumed: dict[tuple[str, str], Assumption] = {}
        for pattern in sorted(overrides, key=offered.__contains__):  # a plain name wins
            for setting, value in overrides[pattern].items():
                with concerning(f"the override {pattern}.{setting}"):
                    for node in _matching(pattern, setting, offered):
                        self._given[node, setting] = KINDS[setting].read(value)

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        return tuple(self._assumed.values())

    def is_given(self, node: str, setting: str) -> bool:
        return (node, setting) in self._given

    def get(self, node: str, setting: str, default: Any = None, *, in_doubt: bool = False) -> Any:
        """A default that is `in_doubt` is recorded as an assumption."""
        if in_doubt and not self.is_given(node, setting):
            self._assumed[node, setting] = Assumption(node, setting, default)
        return self._given.get((node, setting), default)


def _matching(pattern: str, setting: str, offered: Mapping[str, tuple[str, ...]]) -> list[str]:
    nodes = [pattern] if pattern in offered else [n for n in offered if fnmatchcase(n, pattern)]
    if not nodes:
        similar = quoted(get_close_matches(pattern, offered))
        raise NetkilnError(f"there is no such node (similar: {similar})")
    settings = sorted({name for node in nodes for name in offered[node]})
    require(setting in settings, f"the settings here are {quoted(settings, len(settings))}")
    return [node for node in nodes if setting in offered[node]]


def how_to_set(node: str, setting: str, example: object) -> str:
    text = ",".join(map(str, example)) if isinstance(example, tuple) else example
    return f"overrides={ {node: {setting: example}} } (--override {node}.{setting}={text})"
