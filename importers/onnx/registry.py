"""Which function imports each operator, and how a node's fields become its arguments."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.compositions import in_float32
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.tensors import element_type
from netkiln.importers.registry import Handler, Registry
from netkiln.support import Array, DType, NetkilnError, is_float, is_integer, require

Ints: TypeAlias = list[int]

# They concern training, 8-bit floats, or a precision or an order that is always provided.
_WITHOUT_EFFECT = {"momentum", "seed", "saturate", "round_mode", "stash_type", "sorted"}


@dataclass(frozen=True)
class OnnxHandler(Handler):
    """Inputs are passed by position and attributes by name, so a parameter can be either.

    An input that is annotated as anything but a `Value` must be known at compile time.
    """

    widens_halves: bool = True  # only right if float results have the first float input's type

    def call(
        self,
        b: OnnxBuilder,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> Sequence[Value]:
        signature = inspect.signature(self.emit)
        parameters = signature.parameters
        keywords = {name: value for name, value in defaults.items() if name in parameters}
        keywords |= {name: v for name, v in attributes.items() if name not in _WITHOUT_EFFECT}
        try:
            bound = signature.bind(b, *inputs, **keywords)
        except TypeError as error:
            raise NetkilnError(f"its inputs and attributes do not fit it: {error}") from error
        for name, given in list(bound.arguments.items())[1:]:
            bound.arguments[name] = _fitted(b, parameters[name], given)
        emit, arguments = partial(self.emit, b, **bound.kwargs), bound.args[1:]
        is_half = self.widens_halves and _computes_on_halves(arguments)
        result = in_float32(b, emit, arguments) if is_half else emit(*arguments)
        return result if isinstance(result, tuple) else [result]


# An operator outside the standard domain is written `domain.Name`.
HANDLERS = Registry(OnnxHandler)
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each


def _computes_on_halves(arguments: Sequence[Any]) -> bool:
    """A look-up in a stored table does not, and the table had better stay narrow."""
    tensors = [x for x in arguments if isinstance(x, Value)]
    floats = [x for x in tensors if is_float(x.dtype)]
    if not floats or floats[0].dtype != np.float16:
        return False
    varying = [x for x in tensors if x.constant is None]
    return not varying or any(is_float(x.dtype) for x in varying)


def _fitted(b: OnnxBuilder, parameter: inspect.Parameter, given: Any) -> Any:
    name, annotation = parameter.name, parameter.annotation
    is_union = typing.get_origin(annotation) in (UnionType, typing.Union)
    choices = typing.get_args(annotation) if is_union else [annotation]
    if parameter.kind is parameter.VAR_POSITIONAL:
        require(NoneType in choices or None not in given, "an input is missing")
        return given
    if parameter.kind is parameter.VAR_KEYWORD:
        return given
    if given is None:
        require(
            parameter.default is not parameter.empty or NoneType in choices, f"{name} is missing"
        )
        return None if parameter.default is parameter.empty else parameter.default
    if DType in choices:
        return element_type(given) if given or NoneType not in choices else None
    if not isinstance(given, Value):
        if not any(_is_a(choice, given) for choice in choices if choice is not NoneType):
            raise NetkilnError(f"the attribute {name!r} cannot be {given!r:.40}")
        return given
    if Value in choices:
        return given
    array = b.known(given, repr(name))
    if Array in choices:
        return array
    require(choices[0] not in (int, Ints) or is_integer(array.dtype), f"{name} must be integers")
    if choices[0] == Ints:
        return array.ravel().tolist()
    require(array.size == 1, f"{name} must be one number, not {given}")
    return array.item()


def _is_a(annotation: Any, attribute: Any) -> bool:
    """Operators outside the standard domain have no schema that would say."""
    if annotation == Ints:
        return isinstance(attribute, list) and all(isinstance(n, int) for n in attribute)
    return annotation not in (int, float, str) or isinstance(attribute, annotation)
