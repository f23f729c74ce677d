"""Lets a size be 0 on a GPU.

On Vulkan, IREE refuses to bind an empty range of a buffer. CUDA refuses to launch no workgroups.
"""

import functools
from collections.abc import Callable

from netkiln.artifact.record import SPARE_BYTES
from netkiln.dialect.bindings import arith, hal, ir, stream
from netkiln.dialect.walking import nested
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import Register


def pad_bindings(module: ir.Module) -> None:
    """Every range gets a length, and every buffer the room for that after its end."""
    for operation in list(nested(module.operation, skipping="hal.executable")):
        if isinstance(operation, stream.ResourceAllocaOp | stream.ResourceAllocOp):
            _change(operation, operation, [operation.storage_size], lambda n: n + SPARE_BYTES)
        elif isinstance(operation, stream.CmdExecuteOp):
            for command in nested(operation):
                if isinstance(command, stream.CmdDispatchOp):
                    lengths = list(command.resource_lengths)
                    _change(operation, command, lengths, lambda n: n.maximum(SPARE_BYTES))


def skip_empty_dispatches(module: ir.Module) -> None:
    for dispatch in list(nested(module.operation, skipping="hal.executable")):
        if isinstance(dispatch, hal.CommandBufferDispatchOp):
            counts = dispatch.workgroup_x, dispatch.workgroup_y, dispatch.workgroup_z
            if unknown := [Register(count) for count in counts if not _is_positive(count)]:
                with (
                    ir.InsertionPoint.after(dispatch),
                    when(functools.reduce(Register.minimum, unknown).compare("ne", 0)),
                ):
                    ir.InsertionPoint.current.insert(dispatch.detach_from_parent())


def _is_positive(count: ir.Value) -> bool:
    return isinstance(count.owner, arith.ConstantOp) and count.owner.value.value > 0


def _change(
    place: ir.OpView, user: ir.OpView, sizes: list[ir.Value], change: Callable[[Register], Register]
) -> None:
    """`sizes` are the user's last operands of the type `index`."""
    indices = [at for at, x in enumerate(user.operands) if isinstance(x.type, ir.IndexType)]
    with ir.InsertionPoint(place):
        for at, size in zip(indices[-len(sizes) :], sizes, strict=True):
            if not isinstance(size.owner, arith.ConstantOp):
                user.operands[at] = change(Register(size)).handle
