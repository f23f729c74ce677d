"""Replaces groups of ops by calls of kernels. What no kernel suits is left for linalg."""

from dataclasses import replace

from netkiln.dialect import Op, Program, Value
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import source_name, source_node
from netkiln.dialect.walking import is_kiln
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.fusion.builder import Afterwork, Destination, KernelBuilder
from netkiln.pipelines.fusion.grouping import Group, Grouping
from netkiln.pipelines.fusion.placement import Joins, transposed_destination
from netkiln.support import concerning


def select_kernels(program: Program, b: KernelBuilder) -> None:
    with program.editing():
        b.prepare(program)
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
                and self._b.fuses_into(self._op(earlier.head), self._op(head))
            ):
                inner[head] = self._groups.pop(input.handle)
        return inner

    def _op(self, handle: ir.Value) -> Op:
        op = Value(handle, self._b).producer
        assert op is not None
        return op

    def _is_head(self, value: Value) -> bool:
        with value.location:
            return value.producer is not None and self._b.has_kernel(value.producer)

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
        destination = replace(
            destination, epilogue=afterwork.epilogue, epilogue_operands=afterwork.operands
        )
        if group.head is None:
            return b.call_map(destination)
        if inner is None:
            return b.call_kernel(self._op(group.head), destination)
        return b.call_fused(
            self._op(inner.head), self._afterwork(inner), self._op(group.head), destination
        )

    def _afterwork(self, group: Group) -> Afterwork:
        result = Value(group.values[-1], self._b)
        head = None if group.head is None else Value(group.head, self._b)
        return Afterwork(
            *Epilogue.leading_to(result, head, group.values, self._b.formula_of), result.shape
        )

    def _join(self, result: Value) -> None:
        """Copies the parts that are not in place yet."""
        b, joins, operation = self._b, self._joins, result.handle.owner
        b.nodes = list(filter(None, [source_name(operation)]))
        for handle, place in zip(operation.operands, joins.parts[result.handle], strict=True):
            if place:
                epilogue, operands = Epilogue.leading_to(
                    part := Value(handle, b), None, (), b.formula_of
                )
                destination = joins.destination(place, part.spec)
                joins.written(
                    place,
                    b.call_map(replace(destination, epilogue=epilogue, epilogue_operands=operands)),
                )
        joined = joins.read(joins.places[result.handle], result.spec)
        result.handle.replace_all_uses_with(joined.handle)
