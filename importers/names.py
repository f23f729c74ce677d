"""The names of inputs and outputs that a user gives, and what to say when one is wrong."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from netkiln.support import NetkilnError, Shape, quoted, require


def check_inputs(given: Iterable[str], known: Collection[str]) -> None:
    unknown = [name for name in given if name not in known]
    require(not unknown, f"there is no input {quoted(unknown)}, only {quoted(known)}")


def check_outputs(wanted: Iterable[str], known: Collection[str]) -> None:
    for name in wanted:
        if name not in known:
            similar = get_close_matches(str(name), sorted(known))
            hint = f" (similar: {quoted(similar)})" if similar else ""
            raise NetkilnError(
                f"nothing computes the output {name!r}{hint}; choose with outputs=[...] (--output)"
            )


def how_to_give_shape(name: str, example: Shape = (1, 3, 224, 224)) -> str:
    sizes = "x".join(map(str, example))
    return f"give its shape, as in inputs={{{name!r}: {example}}} or --input {name}={sizes}"
