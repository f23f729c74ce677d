"""Arguments that several commands take."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from netkiln.support import require

ArtifactPath: TypeAlias = Annotated[Path, typer.Argument(help="A .vmfb from `netkiln compile`.")]


def repeated_assignments(flag: str, given: list[str] | None, example: str) -> dict[str, list[str]]:
    """The values for each name, from arguments of the form NAME=VALUE."""
    values = defaultdict(list)
    for argument in given or ():
        # Either side may hold an equals sign, but of the values only a path does.
        split = argument.partition if example.endswith(".npy") else argument.rpartition
        name, equals, value = split("=")
        require(equals, f"{flag} {argument} needs a name, as in {flag} data={example}")
        values[name].append(value)
    return values


def assignments(flag: str, given: list[str] | None, example: str) -> dict[str, str]:
    values = repeated_assignments(flag, given, example)
    for name, choices in values.items():
        require(len(choices) == 1, f"{flag} names {name!r} twice")
    return {name: value for name, (value,) in values.items()}
