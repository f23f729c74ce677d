"""Amends how a function submits its command buffers."""

from netkiln.dialect.bindings import ir, stream, util
from netkiln.dialect.walking import nested


def record_copies_anew(module: ir.Module) -> None:
    """IREE's Vulkan driver replays a command buffer of copies alone on its first call's buffers."""
    for operation in nested(module.operation, skipping="hal.executable"):
        dispatches = (isinstance(command, stream.CmdDispatchOp) for command in nested(operation))
        if isinstance(operation, stream.CmdExecuteOp) and not any(dispatches):
            operation.once = True


def await_submissions(module: ir.Module) -> None:
    """IREE lets the storing of a state outlast the call, but the next call reuses its scratch."""
    for function in (op for op in module.body if isinstance(op, util.FuncOp)):
        for block in function.regions[0]:
            for execution in [op for op in block if _runs_on(op)]:
                with ir.InsertionPoint.at_block_terminator(block):
                    _await(execution)


def _runs_on(operation: ir.OpView) -> bool:
    return isinstance(operation, stream.CmdExecuteOp) and not any(
        isinstance(use.owner, stream.TimepointAwaitOp) for use in operation.result_timepoint.uses
    )


def _await(execution: stream.CmdExecuteOp) -> None:
    """The barrier keeps the wait, and the resources until it is over."""
    resources = list(execution.resource_operands)
    types, sizes = [resource.type for resource in resources], execution.resource_operand_sizes
    finished = stream.TimepointAwaitOp(types, resources, sizes, execution.result_timepoint)
    util.OptimizationBarrierOp(types, finished.results)
