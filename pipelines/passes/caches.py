"""Gives a state that grows by concatenation all its room at once, so that it is never copied."""

from netkiln.artifact.signature import Signature
from netkiln.dialect import Program, Value, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.interface import (
    signature_of,
    state_arguments,
    state_results,
    update_function_type,
)
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.types import tensor_type
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.passes.algebra import is_same
from netkiln.support import TensorSpec
from netkiln.support.sizes import name_of


def reserve_caches(program: Program) -> None:
    with program.editing() as b:
        for function in program.functions:
            signature, terminator = signature_of(function), terminator_of(function.entry_block)
            for argument, result in zip(
                state_arguments(function), state_results(function), strict=True
            ):
                storage = _reserved(Value(argument, b), Value(result, b), signature)
                if storage is not None:
                    place = len(terminator.operands) - len(function.arguments) + argument.arg_number
                    terminator.operands[place] = storage.handle
            update_function_type(function)
    program.erase_dead_code()


def _reserved(state: Value, grown: Value, signature: Signature) -> Value | None:
    """The storage with the new part in it, if that is how the state grows.

    Its readers take slices of it, which kernels read where they lie.
    """
    b, join = state.builder, grown.producer
    if not isinstance(join, ops.Concat) or not is_same(join.lhs, state):
        return None
    length, axis = state.shape[join.axis], join.axis
    if not name_of(length) or (longest := signature.largest(grown.shape[axis])) is None:
        return None
    readers = [(use.owner, use.operand_number) for use in state.handle.uses]
    room = with_size(state.shape, axis, longest)
    state.handle.set_type(tensor_type(TensorSpec(room, state.dtype)))
    storage = Value(state.handle, b)
    with ir.InsertionPoint.at_block_begin(state.handle.owner), grown.location:
        earlier = b.slice(storage, axis, 0, length)
    for reader, number in readers:
        reader.operands[number] = earlier.handle
    with ir.InsertionPoint(grown.handle.owner), grown.location:
        written = b.emit(ops.Insert(storage, join.rhs, axis, length))
        used = b.slice(written, axis, 0, grown.shape[axis])
        grown.handle.replace_all_uses_with(b.reshape(used, grown.shape).handle)
    return written
