"""Replaces groups of ops by calls of kernels. What no kernel suits is left for linalg."""

from dataclasses import replace

from netkiln._errors import concerning
from netkiln._mlir import ir
from netkiln.dialect import Op, Program, Value
from netkiln.dialect.locations import source_name, source_node
from netkiln.dialect.program import is_kiln
from netkiln.pipelines.kernels.builder import Afterwork, Destination, KernelBuilder
from netkiln.pipelines.kernels.grouping import Group, Grouping
from netkiln.pipelines.kernels.placement import Joins, transposed_destination
from netkiln.pipelines.kernels.selection import (
    call_fused,
    call_kernel,
    call_map,
    fuses_into,
    has_kernel,
    prepare,
)
from netkiln.pipelines.kernels.tail import Tail
from netkiln.pipelines.targets import VectorUnit


def select_kernels(
    program: Program, vectors: VectorUnit | None, architecture: str, *, winograd: bool = True
) -> None:
    if vectors is None:
        return
    with program.editing():
        b = KernelBuilder(program, vectors, architecture, winograd=winograd)
        prepare(program, b)
        for function in program.functions:
            _Outliner(b, function.entry_block).run()
        program.erase_dead_code()
    program.kernels |= b.notes


class _Outliner:
    """Erases nothing, so that the handles in its plans stay valid."""

    def __init__(self, b: KernelBuilder, block: ir.Block) -> None:
        self._b, self._block = b, block
        self._groups = Grouping(b, block, self._is_head).by_result
        self._inner = self._take_inner_groups()
        self._joins = Joins(b, block, self._groups)

    def _take_inner_groups(self) -> dict[ir.Value, Group]:
        """The groups that run within the kernel of their one reader, by that reader."""
        inner = {}
        for head in [group.head for group in self._groups.values() if group.head is not None]:
            input = Value(head.owner.operands[0], self._b)
            earlier = self._groups.get(input.handle) if input.has_one_use else None
            if (
                earlier
                and earlier.head is not None
                and fuses_into(self._b, self._op(earlier.head), self._op(head))
            ):
                inner[head] = self._groups.pop(input.handle)
        return inner

    def _op(self, handle: ir.Value) -> Op:
        op = Value(handle, self._b).producer
        assert op is not None
        return op

    def _is_head(self, value: Value) -> bool:
        with value.location:
            return value.producer is not None and has_kernel(self._b, value.producer)

    def run(self) -> None:
        for operation in list(filter(is_kiln, self._block)):
            handle = operation.result
            if group := self._groups.get(handle):
                first = (group.head or handle).owner
                with ir.InsertionPoint(operation), first.location, concerning(source_node(first)):
                    self._outline(group, Value(handle, self._b))
            elif handle in self._joins.parts:
                with ir.InsertionPoint(operation), operation.location:
                    self._join(Value(handle, self._b))

    def _outline(self, group: Group, result: Value) -> None:
        place = self._joins.places.get(result.handle)
        if place:
            written = self._call(group, self._joins.destination(place, result.spec))
            self._joins.written(place, written)
            written = self._joins.read(place, result.spec)
        else:
            plain = result, Destination.new(result.spec)
            result, destination = transposed_destination(result) or plain
            written = self._call(group, destination)
        result.handle.replace_all_uses_with(written.handle)

    def _call(self, group: Group, destination: Destination) -> Value:
        b, inner, afterwork = self._b, self._inner.get(group.head), self._afterwork(group)
        values = [*(inner.values if inner else ()), *group.values]
        b.nodes = list(filter(None, (source_name(handle.owner) for handle in values)))
        destination = replace(destination, tail=afterwork.tail, tail_operands=afterwork.operands)
        if group.head is None:
            return call_map(b, destination)
        if inner is None:
            return call_kernel(b, self._op(group.head), destination)
        return call_fused(
            b, self._op(inner.head), self._afterwork(inner), self._op(group.head), destination
        )

    def _afterwork(self, group: Group) -> Afterwork:
        result = Value(group.values[-1], self._b)
        head = None if group.head is None else Value(group.head, self._b)
        return Afterwork(*Tail.leading_to(result, head, group.values), result.shape)

    def _join(self, result: Value) -> None:
        """Copies the parts that are not in place yet."""
        b, joins, operation = self._b, self._joins, result.handle.owner
        b.nodes = list(filter(None, [source_name(operation)]))
        for handle, place in zip(operation.operands, joins.parts[result.handle], strict=True):
            if place:
                tail, operands = Tail.leading_to(part := Value(handle, b), None, ())
                destination = joins.destination(place, part.spec)
                joins.written(
                    place, call_map(b, replace(destination, tail=tail, tail_operands=operands))
                )
        joined = joins.read(joins.places[result.handle], result.spec)
        result.handle.replace_all_uses_with(joined.handle)
