"""Makes a staged twin's commands a CUDA graph, which is built once and launched as a whole.

IREE keeps only command buffers with a table of bindings, and its driver launches those kernel by
kernel. One without a table becomes a graph, but IREE would build it again for each call.
"""

from collections.abc import Iterable

from netkiln.artifact.signature import is_staged_name
from netkiln.dialect.bindings import arith, hal, ir, stream, util
from netkiln.dialect.walking import children, nested
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import BOOL, Register
from netkiln.pipelines.legalize.module_globals import MutableGlobal

_MOST_CONCURRENT = 32  # nodes of a graph, in IREE's driver
_TRANSFERS = (
    hal.CommandBufferCopyBufferOp,
    hal.CommandBufferFillBufferOp,
    hal.CommandBufferUpdateBufferOp,
)


def bind_directly(module: ir.Module, submissions: Iterable[stream.CmdExecuteOp]) -> None:
    """While the commands are still those of the `stream` dialect."""
    for execution in submissions:
        execution.once = True
    for operation in list(nested(module.operation, skipping="hal.executable")):
        if isinstance(operation, stream.CmdConcurrentOp):
            *commands, _ = children(operation)
            for command in commands[_MOST_CONCURRENT:]:
                command.move_before(operation)


def keep_graphs(module: ir.Module) -> None:
    """A twin records on its first call alone, so later calls must bring the same buffers."""
    for operation in list(nested(module.operation, skipping="hal.executable")):
        if isinstance(operation, hal.CommandBufferCreateOp):
            _drop_idle_barriers(operation)
    for function in [op for op in module.body if isinstance(op, util.FuncOp)]:
        name, body = function.sym_name.value, children(function)
        if is_staged_name(name):
            # A submission of a single copy has no command buffer.
            for creation in [op for op in body if isinstance(op, hal.CommandBufferCreateOp)]:
                with ir.InsertionPoint(function):
                    kept = MutableGlobal(f"{name}_graph", creation.result.type)
                _record_once(creation, kept)


def _users(creation: hal.CommandBufferCreateOp) -> list[ir.OpView]:
    """In order: the commands, and then their submission."""
    users = {use.owner for use in creation.result.uses}
    return [operation for operation in creation.operation.block if operation in users]


def _drop_idle_barriers(creation: hal.CommandBufferCreateOp) -> None:
    """After a barrier with no node before it, IREE's driver would let all else start at once."""
    has_nodes = False
    for command in _users(creation):
        if not isinstance(command, hal.CommandBufferExecutionBarrierOp):
            has_nodes |= _is_node(command)
        elif has_nodes:
            has_nodes = False
        else:
            command.erase()


def _is_node(command: ir.OpView) -> bool:
    match command:
        case hal.CommandBufferDispatchOp():
            extents = [command.workgroup_x, command.workgroup_y, command.workgroup_z]
        case _ if isinstance(command, _TRANSFERS):
            extents = [command.length]
        case _:
            return False
    return all(x.owner.value.value for x in extents if isinstance(x.owner, arith.ConstantOp))


def _record_once(creation: hal.CommandBufferCreateOp, kept: MutableGlobal) -> None:
    *commands, submission = _users(creation)
    creation.modes = ir.Attribute.parse("0 : i32")  # no longer for one shot
    with ir.InsertionPoint(submission):
        graph = [Register(kept.load())]
        is_first = Register(util.cmp_eq(graph[0].handle, util.null(kept.type)), BOOL)
        with when(is_first, carrying=graph):
            for operation in creation, *commands:
                ir.InsertionPoint.current.insert(operation.detach_from_parent())
            kept.store(creation.result)
            graph[0] = Register(creation.result)
    submission.operands[list(submission.operands).index(creation.result)] = graph[0].handle
