"""Between an op's Python fields and MLIR attributes, guided by the fields' annotations."""

import dataclasses
import functools
import re
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Any, Literal, TypeAlias

import numpy as np

from netkiln.dialect.bindings import ir
from netkiln.dialect.types import dtype_of, element_type, spec_of, tensor_type
from netkiln.support import (
    Array,
    DType,
    NetkilnError,
    TensorSpec,
    concerning,
    is_fixed,
    quoted,
    require,
)
from netkiln.support.dtypes import BFLOAT16, buffer_of
from netkiln.support.requirements import parsed
from netkiln.support.sizes import Expression, Size

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]


@dataclass(frozen=True)
class Codec:
    kind: str  # the builtin attribute that holds it, as IRDL names it, unless several may
    holder: type | UnionType
    encode: Callable[[Any], ir.Attribute]
    read: Callable[[Any], Any]
    choices: tuple[str, ...] = ()

    def decode(self, attribute: ir.Attribute) -> Any:
        if not isinstance(attribute, self.holder):
            kind = self.kind or "integer"
            raise NetkilnError(f"expected a builtin.{kind} attribute, not {attribute}")
        value = self.read(attribute)
        if self.choices and value not in self.choices:
            raise NetkilnError(f"expected one of {quoted(self.choices)}, not {value!r}")
        return value


def _encode_integer(value: int) -> ir.Attribute:
    if not is_fixed(value):
        return ir.StringAttr.get(str(value))
    require(-(2**63) <= value < 2**63, "a number does not fit in 64 bits")
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), int(value))


def _encode_array(array: Array) -> ir.Attribute:
    tensor = tensor_type(TensorSpec.of(array))
    return ir.DenseElementsAttr.get(buffer_of(array), type=tensor)


def _read_array(attribute: ir.DenseElementsAttr) -> Array:
    spec = spec_of(attribute.type)
    if not spec.size:
        return np.empty(spec.shape, spec.dtype)
    if spec.dtype == BFLOAT16:  # the bindings give neither its buffer nor its elements
        return np.resize(_printed_bfloat16(str(attribute)), spec.shape)
    return np.array(attribute).view(spec.dtype).reshape(spec.shape)


def _printed_bfloat16(text: str) -> Array:
    """MLIR prints many elements as bytes, equal ones once, and what is not finite as its bits."""
    elements = text[text.index("<") + 1 : text.index(">")]
    if elements.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(elements[3:-1]), BFLOAT16)
    numbers = [
        np.uint16(int(word, 16)).view(BFLOAT16) if word.startswith("0x") else float(word)
        for word in re.findall(r"[^][, ]+", elements)
    ]
    return np.array(numbers, BFLOAT16)


_SIMPLE: dict[object, Codec] = {
    bool: Codec("integer", ir.BoolAttr, ir.BoolAttr.get, lambda a: a.value),
    int: Codec("integer", ir.IntegerAttr, lambda n: _encode_integer(int(n)), lambda a: a.value),
    Size: Codec("", ir.IntegerAttr | ir.StringAttr, _encode_integer, lambda a: parsed(a.value)),
    float: Codec("float", ir.FloatAttr, ir.FloatAttr.get_f64, lambda a: a.value),
    str: Codec("string", ir.StringAttr, ir.StringAttr.get, lambda a: a.value),
    DType: Codec(
        "type", ir.TypeAttr, lambda d: ir.TypeAttr.get(element_type(d)), lambda a: dtype_of(a.value)
    ),
    TensorSpec: Codec(
        "type", ir.TypeAttr, lambda s: ir.TypeAttr.get(tensor_type(s)), lambda a: spec_of(a.value)
    ),
    Array: Codec("dense_typed_elements", ir.DenseElementsAttr, _encode_array, _read_array),
}


@functools.cache
def codec_for(annotation: Any) -> Codec:
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    if typing.get_origin(annotation) is Literal:
        return dataclasses.replace(_SIMPLE[str], choices=typing.get_args(annotation))
    if typing.get_origin(annotation) is tuple:
        listed = typing.get_args(annotation)[0]
        item = codec_for(Size if listed is int else listed)
        return Codec(
            "array",
            ir.ArrayAttr,
            lambda values: ir.ArrayAttr.get([item.encode(value) for value in values]),
            lambda attribute: tuple(item.decode(element) for element in attribute),
        )
    fields = fields_of(annotation)
    return Codec(
        "dictionary",
        ir.DictAttr,
        lambda record: ir.DictAttr.get(encode_fields(record, fields)),
        lambda entries: annotation(**decode_fields({e.name: e.attr for e in entries}, fields)),
    )


@dataclass(frozen=True)
class Field:
    name: str
    annotation: Any
    default: Any

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def codec(self) -> Codec:
        return codec_for(self.annotation)


def fields_of(record_type: type) -> tuple[Field, ...]:
    """A dataclass's fields, in the order of its constructor's parameters."""
    annotations = typing.get_type_hints(record_type)
    ordered = sorted(dataclasses.fields(record_type), key=lambda field: field.kw_only is True)
    return tuple(Field(field.name, annotations[field.name], field.default) for field in ordered)


def encode_fields(record: object, fields: tuple[Field, ...]) -> dict[str, ir.Attribute]:
    """Leaves out what is at its default, to keep the IR short."""
    values = ((field, getattr(record, field.name)) for field in fields)
    return {
        field.name: field.codec.encode(value)
        for field, value in values
        if field.required or value != field.default
    }


def decode_fields(attributes: dict[str, ir.Attribute], fields: tuple[Field, ...]) -> dict[str, Any]:
    if unknown := attributes.keys() - {field.name for field in fields}:
        raise NetkilnError(f"unknown attribute {quoted(sorted(unknown))}")
    values = {}
    for field in fields:
        if field.name in attributes:
            with concerning(f"attribute {field.name!r}"):
                values[field.name] = field.codec.decode(attributes[field.name])
        else:
            require(not field.required, f"attribute {field.name!r} is missing")
    return values


def symbolic_sizes(record: Any) -> Iterator[int]:
    """At any depth of tuples and dataclasses."""
    if isinstance(record, Expression):
        yield record
    elif isinstance(record, tuple) or dataclasses.is_dataclass(record):
        for part in record if isinstance(record, tuple) else vars(record).values():
            yield from symbolic_sizes(part)


def with_sizes(attribute: Any, change: Callable[[int], int]) -> Any:
    """A field's value, with each symbolic size in it changed."""
    match attribute:
        case Expression():
            return change(attribute)
        case tuple():
            items = [with_sizes(item, change) for item in attribute]
            return getattr(attribute, "_make", tuple)(items)  # a named tuple stays one
        case TensorSpec():
            return TensorSpec(with_sizes(attribute.shape, change), attribute.dtype)
        case _ if dataclasses.is_dataclass(type(attribute)):
            names = (field.name for field in dataclasses.fields(attribute))
            changes = {name: with_sizes(getattr(attribute, name), change) for name in names}
            return dataclasses.replace(attribute, **changes)
    return attribute
