"""Replaces each group by calls of kernels. What is in no group is left for linalg."""

from collections.abc import Sequence
from dataclasses import replace

from netkiln.dialect import Op, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.layout import inverse
from netkiln.dialect.locations import source_name, source_node
from netkiln.dialect.strides import Strided
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import operations
from netkiln.pipelines.fusion.back_end import BackEnd, Destination
from netkiln.pipelines.fusion.movements import copy_movements
from netkiln.pipelines.fusion.placement import Concatenations
from netkiln.pipelines.fusion.tables import read_packed_tables
from netkiln.pipelines.passes.folding import fold
from netkiln.support import NetkilnError, concerning


def emit_kernels(program: Program, b: BackEnd) -> None:
    with program.editing():
        for function in program.functions:
            _emit_function(b, function)
            read_packed_tables(b, function)
    program.erase_dead_code()
    if b.packings:
        fold(program)  # the transpositions around their look-ups cancel
    if b.selection.call_copy:
        copy_movements(program, b)


def _emit_function(b: BackEnd, function: func.FuncOp) -> None:
    """Erases nothing, so that the handles in the plan of concatenations stay valid."""
    joins = Concatenations(b, function)
    for *earlier, last in _units(b, function, joins):
        with ir.InsertionPoint(last), last.location, concerning(source_node(last)):
            members = (member for op in (*earlier, last) for member in (*operations(op), op))
            b.nodes = list(filter(None, map(source_name, members)))
            results = [result for op in (*earlier, last) for result in op.results]
            for old, new in zip(results, _emit(b, joins, *earlier, last), strict=True):
                old.replace_all_uses_with(b.reshape(new, spec_of(old.type).shape).handle)


def _units(b: BackEnd, function: func.FuncOp, joins: Concatenations) -> list[list[ir.OpView]]:
    """The ops that become calls, in order. The two loops of a bidirectional layer share one."""
    units: list[list[ir.OpView]] = []
    lone: list[ir.OpView] = []  # the last loop
    for operation in operations(function):
        is_written = operation.name == ops.Insert.mnemonic and _is_stored(b, operation.result)
        if not b.runs_whole(operation):
            units += [[operation]] * (is_written or joins.is_from_kernels(operation))
        elif lone and _are_side_by_side(lone[0], operation):
            units.remove(lone)
            units.append([*lone, operation])
            lone = []
        else:
            units.append(lone := [operation])
    return units


def _are_side_by_side(first: ir.OpView, second: ir.OpView) -> bool:
    """Whether two loops give the same types, and nothing reads the first until after the second."""
    readers = (use.owner for result in first.results for use in result.uses)
    block = second.operation.block
    are_alike = first.results.types == second.results.types and first.operation.block == block
    return are_alike and all(
        x.operation.block == block and second.is_before_in_block(x) for x in readers
    )


def _is_stored(b: BackEnd, value: ir.Value) -> bool:
    return spec_of(value.type).dtype in b.stored_dtypes


def _emit(b: BackEnd, joins: Concatenations, *unit: ir.OpView) -> Sequence[Value]:
    operation = unit[-1]
    match op := b.read(operation):
        case ops.Loop() if call := b.selection.call_for_loop(b, op):
            return call(b, *map(b.read, unit))
        case ops.Insert(target, update):
            place = Destination(target.spec, Strided.dense(target.shape).sliced(op.place), target)
            return [b.copy(update, place)]
        case ops.Group():
            joins.written(operation.result, _call(b, op, joins.destination(operation.result)))
        case _:
            joins.copy_parts(operation.result)
    return [joins.read(operation.result)]


def _call(b: BackEnd, group: ops.Group, destination: Destination) -> Value:
    members = [Value(operation.result, b) for operation in list(group.body.block)[:-1]]
    (result,), fused = group.body.results, {value.handle for value in members}
    if isinstance(last := result.producer, ops.Transpose):
        layout = destination.layout.transposed(inverse(last.permutation))
        result, destination = last.input, replace(destination, layout=layout)
    anchors = [x for x in members if not isinstance(x.producer, ops.Elementwise | ops.Transpose)]
    match [anchor.producer for anchor in anchors]:
        case []:
            return b.selection.call_map(b, b.with_epilogue(destination, result, None, fused))
        case [Op() as op] if call := b.selection.call_for(b, op):
            return call(b, op, b.with_epilogue(destination, result, anchors[0], fused))
        case [Op() as first, Op() as second] if call := b.selection.call_for_pair(b, first, second):
            between = next(iter(second.operands.values()))
            inner = b.with_epilogue(Destination.new(between.spec), between, anchors[0], fused)
            outer = b.with_epilogue(destination, result, anchors[1], fused)
            return call(b, first, inner, second, outer)
    raise NetkilnError("the target has no kernel for this group")
