"""Binds a node's arguments to a handler, whose signature declares the operator."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, TypeAlias

from netkiln.support import NetkilnError, concerning, quoted, require
from netkiln.support.sizes import Expression

# A format's own conversions. It takes an argument and an annotation, and gives what to check in the
# argument's place. It sees a union or a list whole, and then each of its parts.
Adapter: TypeAlias = Callable[[Any, Any], Any]
_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


class MisfitError(NetkilnError):
    """The arguments are not what the handler takes. They may be meant for another overload."""


def by_name(
    required: Mapping[str, bool], positional: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """`required` says of each parameter, in order, whether it needs an argument."""
    if len(positional) > len(required):
        raise MisfitError(f"there are too many arguments for {quoted(required)}")
    bound = dict(zip(required, positional, strict=False))
    for name, value in named.items():
        if name not in required:
            raise MisfitError(f"there is no parameter {name!r}, only {quoted(required, 12)}")
        require(name not in bound, f"the argument {name!r} is given twice")
        bound[name] = value
    if missing := [name for name, is_needed in required.items() if is_needed and name not in bound]:
        raise MisfitError(f"it needs a value for {quoted(missing)}")
    return bound


class Pack:
    """A dataclass that stands in a signature for its fields, which several operators share."""

    is_prefixed: ClassVar = False  # by the parameter's name, so that a handler can take two


@cache
def _signature(handler: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(partial(handler, None))


@cache
def parameters_of(handler: Callable[..., Any]) -> dict[str, Parameter]:
    """As the format knows them: without the builder, and with each pack's fields in its place."""
    parameters = _signature(handler).parameters.values()
    return {name: part for whole in parameters for name, part in _parts(whole).items()}


def _parts(parameter: Parameter) -> dict[str, Parameter]:
    """A name that is a keyword of Python ends in an underscore."""
    if not (inspect.isclass(pack := parameter.annotation) and issubclass(pack, Pack)):
        return {parameter.name.rstrip("_"): parameter}
    prefix = f"{parameter.name}_" * pack.is_prefixed
    return {prefix + name: field for name, field in inspect.signature(pack).parameters.items()}


def bind(
    handler: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], adapt: Adapter
) -> inspect.BoundArguments:
    """The arguments that follow the builder."""
    own = parameters_of(handler)
    places = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in own.values())
    for name, parameter in own.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional, named = positional[:places], {**named, name: list(positional[places:])}
        elif parameter.kind is parameter.VAR_KEYWORD:
            others = {key: value for key, value in named.items() if key not in own}
            named = {key: named[key] for key in named.keys() - others} | {name: others}
    if len(positional) > places:
        raise MisfitError(f"there are too many arguments for {quoted(list(own)[:places])}")
    given = by_name({name: p.default is p.empty for name, p in own.items()}, positional, named)
    for name, argument in given.items():
        with concerning(f"argument {name!r}"):
            given[name] = _argument_for(own[name], argument, adapt)
    bound = _signature(handler).bind_partial()
    for whole in bound.signature.parameters.values():
        parts = {part.name: given[name] for name, part in _parts(whole).items() if name in given}
        is_pack = whole.name.rstrip("_") not in own
        bound.arguments |= {whole.name: whole.annotation(**parts)} if is_pack else parts
    return bound


def _argument_for(parameter: Parameter, given: Any, adapt: Adapter) -> Any:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple(fitted(item, parameter.annotation, adapt) for item in given)
    return fitted(given, parameter.annotation, adapt)


def choices_of(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def fitted(given: Any, annotation: Any, adapt: Adapter) -> Any:
    """An argument in the form that an annotation asks for."""
    if annotation is Any:
        return given
    given, parts = adapt(given, annotation), typing.get_args(annotation)
    origin = typing.get_origin(annotation) or annotation or NoneType
    if origin in (UnionType, typing.Union):
        return _fitted_to_one_of(given, parts, adapt)
    if origin is Literal:
        expected, fits = f"one of {quoted(parts)}", given in parts
    elif origin in (list, Sequence):
        expected, fits = "a list", isinstance(given, list)
        if fits and parts != (Any,):  # a list of anything is passed itself, and so can be changed
            return [fitted(item, parts[0], adapt) for item in given]
    elif origin is float and type(given) is int:
        return float(given)
    elif isinstance(given, Expression) and origin in (int, float):
        return given if origin is int else float(given)
    else:
        expected = _DESCRIPTIONS.get(origin, f"a {origin.__name__}")
        fits = isinstance(given, origin) and not (origin is int and isinstance(given, bool))
    if not fits:
        raise MisfitError(f"expected {expected}, not {given!r:.60}")
    return given


def _fitted_to_one_of(given: Any, choices: Sequence[Any], adapt: Adapter) -> Any:
    misfits = []
    for choice in choices:
        try:
            return fitted(given, choice, adapt)
        except MisfitError as misfit:
            misfits.append(misfit)
    raise misfits[0]
