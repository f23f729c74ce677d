"""Gives each entry point a twin whose command buffer holds the transfers too.

The twin takes memory of the host: a view of each input, and then a buffer for each result. So a
call is one submission, and allocates nothing. Stock tools go on calling the entry point itself.

On a GPU it also takes the fence to signal. IREE would create a semaphore for each call, which takes
NVIDIA's Vulkan driver longer than many a network.
"""

from typing import NamedTuple

from netkiln.artifact.record import Record
from netkiln.artifact.signature import ENTRY_POINT, staged_name
from netkiln.dialect.bindings import ir, stream, util
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.emit.register import Register, index
from netkiln.pipelines.iree.memory import EXTERNAL, stores_external
from netkiln.pipelines.iree.scratch import KEPT
from netkiln.support import provably

_MOST_STAGED_BYTES = 32 * 1024


class _Range(NamedTuple):
    resource: ir.Value
    size: ir.Value  # of the whole resource
    offset: ir.Value


def is_worth_staging(record: Record) -> bool:
    """On a CPU, it pays only where to allocate a call's tensors takes longer than to copy them."""
    specs = (x for s in record.entry_points.values() for x in (*s.inputs.values(), *s.result_specs))
    is_light = record.is_small and all(provably(x.nbytes <= _MOST_STAGED_BYTES) for x in specs)
    return record.device != "cpu" or (is_light and record.is_static)


def add_staged_twins(module: ir.Module) -> list[stream.CmdExecuteOp]:
    """Returns their submissions. A function gets none if it submits twice, or returns an input."""
    submissions = []
    for function in [op for op in module.body if isinstance(op, util.FuncOp)]:
        if function.sym_name.value.startswith(ENTRY_POINT) and _can_be_staged(function):
            with ir.InsertionPoint(function):
                twin = function.clone()
            twin.sym_name = ir.StringAttr.get(staged_name(function.sym_name.value))
            del twin.attributes["iree.reflection"]
            submissions.append(_stage(*twin.regions[0].blocks))
    return submissions


def _can_be_staged(function: util.FuncOp) -> bool:
    block, *others = function.regions[0].blocks
    if others or len(executions := _of_type(block, stream.CmdExecuteOp)) != 1:
        return False
    (execution,), imports = executions, _of_type(block, stream.TensorImportOp)
    return (
        not stores_external(function)  # the next call would overwrite that state
        and all(use.owner == execution for op in imports for use in op.result.uses)
        and all(_is_result_of(execution, x.owner) for x in terminator_of(block).operands)
    )


def _is_result_of(execution: stream.CmdExecuteOp, export: ir.OpView) -> bool:
    """Whether it lies in a resource that the commands have, at a place that is known by then."""
    if not isinstance(export, stream.TensorExportOp):
        return False
    place = export.source_size, *_offsets(export.source)
    return _base(export.source) in list(execution.resource_operands) and all(
        x.owner.operation.is_before_in_block(execution) for x in place
    )


def _stage(block: ir.Block) -> stream.CmdExecuteOp:
    (execution,), terminator = _of_type(block, stream.CmdExecuteOp), terminator_of(block)
    submission = _Submission(execution)
    for imported in _of_type(block, stream.TensorImportOp):
        if any(True for _ in imported.result.uses):
            submission.upload(imported)
    for result in terminator.operands:
        submission.download(result.owner, _new_argument(block, "!hal.buffer"))
    with ir.InsertionPoint(terminator):
        util.ReturnOp([])
    terminator.erase()
    _update_type(block)
    return submission.finish()


def signal_callers_fence(execution: stream.CmdExecuteOp) -> None:
    fence = _new_argument(execution.operation.block, "!hal.fence")
    _update_type(fence.owner)
    with ir.InsertionPoint.after(execution):
        chain = stream.TimepointChainExternalOp(
            execution.result_timepoint, [fence], affinity=execution.affinity
        )
        signalled = stream.timepoint_import([fence], affinity=execution.affinity)
    execution.result_timepoint.replace_all_uses_except(signalled, chain.operation)


def _new_argument(block: ir.Block, type: str) -> ir.Value:
    return block.add_argument(ir.Type.parse(type), ir.Location.unknown())


def _update_type(body: ir.Block) -> None:
    body.owner.function_type = ir.TypeAttr.get(ir.FunctionType.get(body.arguments.types, []))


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

    def download(self, export: stream.TensorExportOp, buffer: ir.Value) -> None:
        size, base = export.source_size, _base(export.source)
        with ir.InsertionPoint(self._execution):
            zero = index(0).handle
            offset = index(sum(map(Register, _offsets(export.source)))).handle
            external, encoding = map(ir.Type.parse, (EXTERNAL, "tensor<?xi8>"))
            host = stream.tensor_import(
                external, buffer, encoding, [size], size, affinity=export.affinity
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

    def finish(self) -> stream.CmdExecuteOp:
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
        return execution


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


def _offsets(resource: ir.Value) -> list[ir.Value]:
    """Their sum is where it lies in its base."""
    is_part = isinstance(resource.owner, stream.ResourceSubviewOp)
    own = [resource.owner.source_offset] if is_part else []
    return own if (source := _source(resource)) is None else own + _offsets(source)
