"""Gives each entry point a twin whose command buffer holds the transfers too.

The twin takes buffers in the host's memory: the inputs, and then one for each result. So a call is
one submission, and allocates nothing. Stock tools go on calling the entry point itself.
"""

from typing import NamedTuple

from netkiln.artifact.signature import ENTRY_POINT, staged_name
from netkiln.dialect.bindings import ir, stream, util
from netkiln.pipelines.emit.register import index
from netkiln.pipelines.iree.scratch import KEPT


class _Range(NamedTuple):
    resource: ir.Value
    size: ir.Value  # of the whole resource
    offset: ir.Value


def add_staged_twins(module: ir.Module) -> None:
    """A function gets none if it has state or symbols, submits twice, or returns an input."""
    for function in [op for op in module.body if isinstance(op, util.FuncOp)]:
        if function.sym_name.value.startswith(ENTRY_POINT) and _can_be_staged(function):
            with ir.InsertionPoint(function):
                twin = function.clone()
            twin.sym_name = ir.StringAttr.get(staged_name(function.sym_name.value))
            del twin.attributes["iree.reflection"]
            _stage(twin)


def _can_be_staged(function: util.FuncOp) -> bool:
    if len(function.regions[0].blocks) != 1 or not _has_fixed_sizes(function):
        return False
    (block,) = function.regions[0].blocks
    executions = _of_type(block, stream.CmdExecuteOp)
    if len(executions) != 1 or _of_type(block, util.GlobalStoreOp):
        return False
    captured, (*_, terminator) = list(executions[0].resource_operands), block
    imports, exports = _of_type(block, stream.TensorImportOp), terminator.operands
    return all(use.owner == executions[0] for op in imports for use in op.result.uses) and all(
        isinstance(x.owner, stream.TensorExportOp) and _base(x.owner.source) in captured
        for x in exports
    )


def _has_fixed_sizes(function: util.FuncOp) -> bool:
    (block,) = function.regions[0].blocks
    taken = (op.result_encoding_dims for op in _of_type(block, stream.TensorImportOp))
    given = (op.source_encoding_dims for op in _of_type(block, stream.TensorExportOp))
    return not any(map(len, (*taken, *given)))


def _stage(function: util.FuncOp) -> None:
    (block,) = function.regions[0].blocks
    (execution,), (*_, terminator) = _of_type(block, stream.CmdExecuteOp), block
    submission = _Submission(execution)
    for imported in _of_type(block, stream.TensorImportOp):
        if any(True for _ in imported.result.uses):
            submission.upload(imported)
    for result in terminator.operands:
        submission.download(result.owner, block.add_argument(result.type, ir.Location.unknown()))
    with ir.InsertionPoint(terminator):
        util.ReturnOp([])
    terminator.erase()
    submission.finish()
    signature = ir.FunctionType.get([argument.type for argument in block.arguments], [])
    function.function_type = ir.TypeAttr.get(signature)


class _Submission:
    """A `stream.cmd.execute` that gains copies, and the resources that they need."""

    def __init__(self, execution: stream.CmdExecuteOp) -> None:
        self._execution, (self._commands,) = execution, execution.regions[0].blocks
        self._resources = list(execution.resource_operands)
        self._sizes = list(execution.resource_operand_sizes)
        self._awaited = list(filter(None, [execution.await_timepoint]))

    def upload(self, imported: stream.TensorImportOp) -> None:
        """The commands read a copy of the input, in the device's own memory."""
        host, size = imported.result, imported.result_size
        with ir.InsertionPoint(self._execution):
            timepoint, zero = self._execution.result_timepoint.type, index(0).handle
            copy = stream.ResourceAllocaOp(host.type, timepoint, size, affinity=imported.affinity)
        copy.attributes[KEPT] = ir.UnitAttr.get()
        self._awaited.append(copy.result_timepoint)
        self._resources[self._resources.index(host)] = copy.result
        with ir.InsertionPoint.at_block_begin(self._commands):
            self._copy(_Range(host, size, zero), _Range(copy.result, size, zero), size)

    def download(self, export: stream.TensorExportOp, view: ir.Value) -> None:
        size, base = export.source_size, _base(export.source)
        with ir.InsertionPoint(self._execution):
            zero, offset = index(0).handle, index(_offset(export.source)).handle
            host = stream.tensor_import(
                base.type, view, export.source_encoding, [], size, affinity=export.affinity
            )
        if isinstance(base.owner, stream.ResourceAllocaOp):
            base.owner.attributes[KEPT] = ir.UnitAttr.get()
        whole = self._sizes[self._resources.index(base)]
        with ir.InsertionPoint.at_block_terminator(self._commands):
            self._copy(_Range(base, whole, offset), _Range(host, size, zero), size)

    def _copy(self, source: _Range, target: _Range, length: ir.Value) -> None:
        stream.CmdCopyOp(*self._captured(source), *self._captured(target), length)

    def _captured(self, place: _Range) -> _Range:
        if place.resource not in self._resources:
            self._resources.append(place.resource)
            self._sizes.append(place.size)
            self._commands.add_argument(place.resource.type, ir.Location.unknown())
        argument = self._commands.arguments[self._resources.index(place.resource)]
        return place._replace(resource=argument)

    def finish(self) -> None:
        earlier, timepoint = self._execution, self._execution.result_timepoint.type
        with ir.InsertionPoint(earlier):
            ready = stream.TimepointJoinOp(self._awaited).result
            execution = stream.CmdExecuteOp(
                timepoint,
                self._resources,
                self._sizes,
                await_timepoint=ready,
                affinity=earlier.affinity,
            )
        self._commands.append_to(execution.regions[0])
        earlier.result_timepoint.replace_all_uses_with(execution.result_timepoint)
        earlier.erase()


def _of_type(block: ir.Block, kind: type[ir.OpView]) -> list[ir.OpView]:
    return [operation for operation in block if isinstance(operation, kind)]


def _source(resource: ir.Value) -> ir.Value | None:
    """What a resource is a part of, or the awaited form of."""
    if isinstance(resource.owner, stream.ResourceSubviewOp):
        return resource.owner.source
    if isinstance(resource.owner, stream.TimepointAwaitOp):
        return resource.owner.resource_operands[ir.OpResult(resource).result_number]
    return None


def _base(resource: ir.Value) -> ir.Value:
    return resource if (source := _source(resource)) is None else _base(source)


def _offset(resource: ir.Value) -> int:
    is_part = isinstance(resource.owner, stream.ResourceSubviewOp)
    own = int(resource.owner.source_offset.owner.value.value) if is_part else 0
    return own if (source := _source(resource)) is None else own + _offset(source)
