"""Lets several commands share a group of options, which is declared once as a dataclass."""

import functools
from collections.abc import Callable
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees the fields of each parameter that is a dataclass, and the command an instance."""
    own = signature(command).parameters
    groups: dict[str, Any] = {k: x.annotation for k, x in own.items() if is_dataclass(x.annotation)}
    fields = {name: signature(group).parameters for name, group in groups.items()}
    spliced = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (fields[name].values() if name in groups else [own[name]])
    ]

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        gathered = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    vars(gather)["__signature__"] = Signature(spliced)
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in spliced}
    return gather
