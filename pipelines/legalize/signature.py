"""Names, symbols, state and signedness leave a function's signature."""

import itertools
from collections.abc import Iterator

from netkiln.artifact.signature import Signature
from netkiln.artifact.vmfb import INVALID_INPUT
from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import builtin, cf, flow, func, ir, tensor
from netkiln.dialect.interface import SIGNATURE_ATTRIBUTES, signature_of, update_function_type
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.emit.register import Register, dynamic_sizes, index
from netkiln.pipelines.emit.symbols import resolve_symbols
from netkiln.pipelines.legalize.lowering import cast_to, signless_type, unwrap, wrap
from netkiln.pipelines.legalize.tied_state import lower_tied_state
from netkiln.support import is_fixed
from netkiln.support.limits import MOST_EXTENT
from netkiln.support.sizes import name_of, symbol

_PREDICATES = {"==": "eq", "!=": "ne", "<=": "le", ">=": "ge"}


def lower_signature(b: Builder, function: func.FuncOp) -> None:
    signature, block = signature_of(function), function.entry_block
    if signature.symbols or signature.state:
        body = block.operations[0]
        with ir.InsertionPoint(body):
            for argument in list(function.arguments)[1 : len(signature.inputs)]:
                _read_with_shared_sizes(Value(argument, b))
            _check_sizes(b, function, signature)
        kept = lower_tied_state(b, function, body)
        with ir.InsertionPoint.at_block_begin(block):
            resolve_symbols(block, kept | dict(reversed(list(_extents(b, function)))))
    _lower_types(function)


def _read_with_shared_sizes(x: Value) -> None:
    """IREE would take an input's sizes from a kernel that reads it, and so drop their check."""
    if is_fixed(*x.shape):
        return
    readers, given = [(use.owner, use.operand_number) for use in x.handle.uses], unwrap(x)
    axes = (axis for axis, size in enumerate(x.shape) if not is_fixed(size))
    own = [tensor.dim(given, index(axis).handle) for axis in axes]
    shared = flow.tensor_reshape(given.type, given, own, dynamic_sizes(x.shape))
    renamed = wrap(x.builder, shared, x.spec).handle
    for reader, number in readers:
        reader.operands[number] = renamed


def _extents(b: Builder, function: func.FuncOp) -> Iterator[tuple[str, ir.Value]]:
    """Of the inputs' axes that are symbols."""
    for x in (Value(argument, b) for argument in function.arguments):
        for axis, size in enumerate(x.shape):
            if name := name_of(size):
                yield name, tensor.dim(unwrap(x), index(axis).handle)


def _check_sizes(b: Builder, function: func.FuncOp, signature: Signature) -> None:
    """For stock tools. Left to itself, IREE computes wrong numbers from sizes that disagree."""
    fed = sum(not is_fixed(size) for spec in signature.inputs.values() for size in spec.shape)
    for name, extent in itertools.islice(_extents(b, function), fed):
        agrees = Register(extent).equals(symbol(name)) & (Register(extent) <= MOST_EXTENT)
        cf.assert_(agrees.handle, INVALID_INPUT.format(f"the inputs disagree on {name!r}"))
    for needed in signature.requirements:
        holds = index(needed.lhs).compare(_PREDICATES[needed.relation], needed.rhs)
        cf.assert_(
            holds.handle, INVALID_INPUT.format(f"the model needs {needed} ({needed.reason})")
        )


def _lower_types(function: func.FuncOp) -> None:
    for name in filter(function.attributes.__contains__, SIGNATURE_ATTRIBUTES):
        del function.attributes[name]
    block = function.entry_block
    for argument in block.arguments:
        declared, wanted = argument.type, signless_type(spec_of(argument.type))
        if declared != wanted:
            argument.set_type(wanted)
            with ir.InsertionPoint.at_block_begin(block):
                cast = builtin.unrealized_conversion_cast([declared], [argument])
            argument.replace_all_uses_except(cast, cast.owner.operation)
    terminator = terminator_of(block)
    with ir.InsertionPoint(terminator):
        for position, result in enumerate(terminator.operands):
            terminator.operands[position] = cast_to(result, signless_type(spec_of(result.type)))
    update_function_type(function)
