"""Rewrites the sizes throughout a function."""

from collections.abc import Callable

from netkiln.dialect.attributes import encode_fields, with_sizes
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.interface import update_function_type
from netkiln.dialect.types import spec_of, tensor_type
from netkiln.dialect.walking import operations, tensor_blocks


def substitute(b: Builder, function: func.FuncOp, change: Callable[[int], int]) -> None:
    """In the types and attributes of its ops. Its arguments stay as they are."""
    for operation in operations(function):
        if (op := b.read(operation)) is not None and op.has_symbols:
            fields = op.attribute_fields
            changed = op.replace(
                **{f.name: with_sizes(getattr(op, f.name), change) for f in fields}
            )
            attributes = encode_fields(changed, fields)
            for name in {f.name for f in fields if f.name in operation.attributes} - {*attributes}:
                del operation.attributes[name]
            for name, attribute in attributes.items():
                operation.attributes[name] = attribute
        arguments = (x for block in tensor_blocks(operation) for x in block.arguments)
        for value in *operation.results, *arguments:
            _retype(value, change)


def substitute_with_arguments(
    b: Builder, function: func.FuncOp, change: Callable[[int], int]
) -> None:
    substitute(b, function, change)
    for argument in function.arguments:
        _retype(argument, change)
    update_function_type(function)


def _retype(value: ir.Value, change: Callable[[int], int]) -> None:
    if not value.type.has_static_shape:
        value.set_type(tensor_type(with_sizes(spec_of(value.type), change)))
