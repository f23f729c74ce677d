"""Which function imports each operator, and how a node's fields become its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.arguments import MisfitError, bind, choices_of, parameters_of
from netkiln.importers.compositions import in_float32
from netkiln.importers.compositions.selection import integers
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.data import Datum
from netkiln.importers.onnx.tensors import element_type
from netkiln.importers.registry import Handler, Registry
from netkiln.support import Array, DType, is_float, is_half, is_integer, require

Ints: TypeAlias = list[int]

# They concern training, 8-bit floats, or a precision or an order that is always provided.
_WITHOUT_EFFECT = {"momentum", "seed", "saturate", "round_mode", "stash_type", "sorted"}


@dataclass(frozen=True)
class OnnxHandler(Handler):
    """Inputs are passed by position and attributes by name, so a parameter can be either.

    An input that is annotated as an integer, or a list of them, comes as sizes, which are measured
    if they depend on values. Any other input that is no `Value` must be known at compile time.
    """

    widens_halves: bool = True  # only right if float results have the first float input's type

    def call(
        self,
        b: OnnxBuilder,
        inputs: Sequence[Datum | None],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> Sequence[Datum]:
        own = parameters_of(self.emit)
        named = {name: value for name, value in defaults.items() if name in own}
        named |= {
            name: v for name, v in attributes.items() if name in own or name not in _WITHOUT_EFFECT
        }
        # An input that is left out takes its parameter's default.
        absent = [None if p.default is p.empty else p.default for p in own.values()]
        given = [absent[at] if x is None and at < len(absent) else x for at, x in enumerate(inputs)]
        bound = bind(self.emit, given, named, partial(_adapted, b))
        emit, arguments = partial(self.emit, b, **bound.kwargs), bound.args
        half = _half_computed_on(arguments) if self.widens_halves else None
        result = emit(*arguments) if half is None else in_float32(b, emit, arguments, half)
        return result if isinstance(result, tuple) else [result]


# An operator outside the standard domain is written `domain.Name`.
HANDLERS = Registry(OnnxHandler)
handles, handles_each = HANDLERS.handles, HANDLERS.handles_each


def _half_computed_on(arguments: Sequence[Any]) -> DType | None:
    """A look-up in a stored table computes nothing, and the table had better stay narrow."""
    tensors = [x for x in arguments if isinstance(x, Value)]
    floats = [x for x in tensors if is_float(x.dtype)]
    if not floats or not is_half(floats[0].dtype):
        return None
    varying = [x for x in tensors if x.constant is None]
    return floats[0].dtype if not varying or any(is_float(x.dtype) for x in varying) else None


def _adapted(b: OnnxBuilder, given: Any, annotation: Any) -> Any:
    choices = choices_of(annotation)
    if given is None and NoneType not in choices:
        raise MisfitError("it is missing")
    if DType in choices and isinstance(given, int):
        return element_type(given) if given or NoneType not in choices else None
    if isinstance(given, Value) and Value not in choices:
        if Array in choices:
            return b.known(given)
        if not {Ints, int, float, list[float]} & {*choices}:
            return given
        is_size = is_integer(given.dtype) and not {float, list[float]} & {*choices}
        numbers = integers(b, given) if is_size else b.known_sizes(given)
        require(Ints in choices or len(numbers) == 1, f"expected one number, not {given}")
        return numbers if Ints in choices else numbers[0]
    return given
