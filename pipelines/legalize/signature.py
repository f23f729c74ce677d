"""Names, symbols, state and signedness leave a function's signature."""

import itertools
from collections.abc import Iterator

from netkiln.artifact.signature import Signature
from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import arith, builtin, func, ir, tensor
from netkiln.dialect.interface import SIGNATURE_ATTRIBUTES, signature_of, update_function_type
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.emit.register import Register, index
from netkiln.pipelines.emit.symbols import resolve_measured_symbols, resolve_symbols
from netkiln.pipelines.legalize.checks import assert_requirement, assert_valid
from netkiln.pipelines.legalize.lowering import cast_to, signless_type, unwrap
from netkiln.pipelines.legalize.tied_state import lower_tied_state
from netkiln.support import is_fixed
from netkiln.support.limits import MOST_EXTENT
from netkiln.support.sizes import name_of, symbol


def lower_signature(b: Builder, function: func.FuncOp) -> None:
    signature, block = signature_of(function), function.entry_block
    resolve_measured_symbols(function)
    if signature.symbols or signature.state:
        body = block.operations[0]
        with ir.InsertionPoint(body):
            _check_sizes(b, function, signature)
        kept = lower_tied_state(b, function, body)
        with ir.InsertionPoint.at_block_begin(block):
            resolve_symbols(block, kept | _symbols(b, function, signature))
    _lower_types(function)


def _symbols(b: Builder, function: func.FuncOp, signature: Signature) -> dict[str, ir.Value]:
    """One that several inputs have is computed from them all.

    If it were the first one's extent, IREE would take it for the others' too, and drop their check.
    """
    extents, found = list(_extents(b, function)), dict[str, ir.Value]()
    for name, extent in extents[: _fed_extents(signature)]:
        found[name] = arith.minui(found[name], extent) if name in found else extent
    return dict(reversed(extents)) | found


def _fed_extents(signature: Signature) -> int:
    return sum(not is_fixed(size) for spec in signature.inputs.values() for size in spec.shape)


def _extents(b: Builder, function: func.FuncOp) -> Iterator[tuple[str, ir.Value]]:
    """Of the inputs' axes that are symbols."""
    for x in (Value(argument, b) for argument in function.arguments):
        for axis, size in enumerate(x.shape):
            if name := name_of(size):
                yield name, tensor.dim(unwrap(x), index(axis).handle)


def _check_sizes(b: Builder, function: func.FuncOp, signature: Signature) -> None:
    """For stock tools. Left to itself, IREE computes wrong numbers from sizes that disagree."""
    for name, extent in itertools.islice(_extents(b, function), _fed_extents(signature)):
        agrees = Register(extent).equals(symbol(name)) & (Register(extent) <= MOST_EXTENT)
        assert_valid(agrees, f"the inputs disagree on {name!r}")
    for needed in signature.requirements:
        assert_requirement(needed)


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
