"""Arguments that several commands take."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from netkiln.support import require

ArtifactPath: TypeAlias = Annotated[Path, typer.Argument(help="A .vmfb from `netkiln compile`.")]


def repeated_assignments(
    flag: str, given: list[str] | None, *, of_paths: bool = False
) -> dict[str, list[str]]:
    """The values for each name, from arguments of the form NAME=VALUE."""
    values = defaultdict(list)
    for argument in given or ():
        # Either side may hold an equals sign, but of the values only a path does.
        name, equals, value = argument.partition("=") if of_paths else argument.rpartition("=")
        require(equals, f"{flag} {argument} needs a name, as in {flag} NAME={argument}")
        values[name].append(value)
    return values


def assignments(flag: str, given: list[str] | None, *, of_paths: bool = False) -> dict[str, str]:
    values = repeated_assignments(flag, given, of_paths=of_paths)
    for name, choices in values.items():
        require(len(choices) == 1, f"{flag} names {name!r} twice")
    return {name: value for name, (value,) in values.items()}


def size_choices(given: list[str] | None) -> list[dict[str, int]]:
    """From `--size`. Where symbols repeat, every combination of their values is a choice."""
    texts = repeated_assignments("--size", given)
    for name, values in texts.items():
        require(all(map(str.isdecimal, values)), f"--size {name} must be a whole number")
    chosen = itertools.product(*(map(int, values) for values in texts.values()))
    return [dict(zip(texts, values, strict=True)) for values in chosen]


def one_size_choice(given: list[str] | None) -> dict[str, int]:
    choice, *others = size_choices(given)
    require(not others, "give each --size once")
    return choice
