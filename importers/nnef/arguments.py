"""Converts arguments to what a handler's annotations ask for."""

import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.nnef.builder import Datum, NnefBuilder, described, flattened
from netkiln.support import NetkilnError, quoted, require
from netkiln.support.limits import MOST_ITEMS, check_limit

Ints: TypeAlias = Sequence[int]
Padding: TypeAlias = Sequence[tuple[int, int]]

_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


def bind(
    parameters: Mapping[str, bool], positional: Sequence[Datum], named: Mapping[str, Datum]
) -> dict[str, Datum]:
    """Arguments by name. `parameters` says of each whether it is required."""
    if len(positional) > len(parameters):
        raise NetkilnError(f"there are too many arguments for {quoted(parameters)}")
    bound = dict(zip(parameters, positional, strict=False))
    for name, value in named.items():
        if name not in parameters:
            raise NetkilnError(f"there is no parameter {name!r}, only {quoted(parameters, 12)}")
        require(name not in bound, f"the argument {name!r} is given twice")
        bound[name] = value
    if missing := [name for name, required in parameters.items() if required and name not in bound]:
        raise NetkilnError(f"it needs a value for {quoted(missing)}")
    return bound


def convert(b: NnefBuilder, datum: Datum, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Value:
        return b.tensor(datum)
    if origin in (types.UnionType, typing.Union):  # with None, which no argument can be
        return convert(b, datum, parts[0])
    if origin is Sequence and parts[0] is Value:
        if not isinstance(datum, list):
            raise NetkilnError(f"expected an array of tensors, not {described(datum)}")
        return [b.tensor(item) for item in datum]
    return _attribute(known(b, datum), annotation)


def known(b: NnefBuilder, datum: Datum) -> Datum:
    """Without tensors. tract passes constant ones as attributes."""
    if isinstance(datum, list):
        return [known(b, item) for item in datum]
    if not isinstance(datum, Value):
        return datum
    check_limit(datum.size, MOST_ITEMS, "items of an array")
    array = b.computed(datum)
    if array is None:
        raise NetkilnError("it must be known at compile time, but depends on the inputs")
    plain: Datum = array.tolist()
    return plain


def _attribute(datum: Datum, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        require(datum in parts, f"expected one of {quoted(parts)}, not {described(datum)}")
        return datum
    if origin is tuple:
        items = flattened(datum)
        require(len(items) == len(parts), f"expected a pair, not {described(datum)}")
        return tuple(map(_attribute, items, parts))
    if origin is Sequence:
        of_pairs = typing.get_origin(parts[0]) is tuple
        items = datum if of_pairs and isinstance(datum, list) else flattened(datum)
        return [_attribute(item, parts[0]) for item in items]
    return _primitive(datum, annotation)


def _primitive(datum: Datum, kind: type) -> Any:
    item, *others = flattened(datum) or [datum]
    whole = isinstance(item, float) and item.is_integer()
    fits = type(item) is kind or (kind is float and type(item) is int) or (kind is int and whole)
    require(fits and not others, f"expected {_DESCRIPTIONS[kind]}, not {described(datum)}")
    return kind(item)
