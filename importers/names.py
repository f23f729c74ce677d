"""The names of inputs and outputs that a user gives, and what to say when one is wrong."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from netkiln.support import NetkilnError, quoted, require
from netkiln.support.errors import printable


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


def how_to_give_shape(name: str, sizes: Sequence[int | None] = ()) -> str:
    """`sizes` are what the file says of each axis, if it knows the rank."""
    if sizes:
        shown = ["?" if size is None else str(size) for size in sizes]
        text, listed = "x".join(shown), f"[{', '.join(shown)}]"
        legend = ", with a size for each ?" if None in sizes else ""
    else:
        text, listed, legend = "SHAPE", "[SIZE, ...]", ", where SHAPE is its sizes joined by x"
    return (
        f"give its shape as inputs={{{name!r}: {listed}}} or "
        f"--input {shlex.quote(printable(name))}={text}{legend}, "
        "or give example arrays with --inputs FILE.npz"
    )
