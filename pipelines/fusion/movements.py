"""Gives a kernel to the transpositions and slices that no other kernel has read through."""

from netkiln.dialect import Program, Value, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import source_name
from netkiln.dialect.walking import is_dead, operations
from netkiln.pipelines.fusion.back_end import BackEnd, Destination
from netkiln.pipelines.fusion.grouping import is_worth_a_kernel

_COPIED = {op.mnemonic for op in (ops.Transpose, ops.LayoutTransform, ops.Slice)}


def copy_movements(program: Program, b: BackEnd) -> None:
    """From the last on, so that one copy takes a whole chain of them."""
    with program.editing():
        for function in program.functions:
            for operation in reversed(list(operations(function))):
                if operation.name in _COPIED and not is_dead(operation):
                    with ir.InsertionPoint(operation), operation.location:
                        _copy(b, Value(operation.result, b))
                if is_dead(operation):
                    operation.erase()
    program.erase_dead_code()


def _copy(b: BackEnd, value: Value) -> None:
    if not is_worth_a_kernel(b, value.spec):
        return
    storage, layout = b.view(value, by_element=True)
    readers = [b.read(use.owner) for use in value.handle.uses]
    is_fused_later = layout.is_vectorizable and all(isinstance(x, ops.Elementwise) for x in readers)
    if not layout.is_dense and not is_fused_later and storage.constant is None:
        b.nodes = list(filter(None, [source_name(value.handle.owner)]))
        value.handle.replace_all_uses_with(b.copy(value, Destination.new(value.spec)).handle)
