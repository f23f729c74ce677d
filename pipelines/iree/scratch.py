"""Keeps the memory of intermediate tensors from call to call.

IREE allocates it for each call. The C library hands large blocks back to the system in between, and
every page then faults again.
"""

from collections import defaultdict

from netkiln._mlir import arith, ir, stream, util
from netkiln.pipelines.scalar import index

_TRANSIENT = "!stream.resource<transient>"


def keep_scratch_memory(module: ir.Module) -> None:
    """Calls take turns and end with a wait, so the entry points share their nth allocations."""
    sharing: dict[int, list[ir.OpView]] = defaultdict(list)
    for function in (op for op in module.body if isinstance(op, util.FuncOp)):
        body = (op for block in function.regions[0] for op in block)
        for number, allocation in enumerate(filter(_is_fixed_transient, body)):
            sharing[number].append(allocation)
    for number, allocations in sharing.items():
        _share(module, f"scratch_{number}", allocations)


def _is_fixed_transient(operation: ir.OpView) -> bool:
    return (
        isinstance(operation, stream.ResourceAllocaOp)
        and str(operation.result.type) == _TRANSIENT
        and isinstance(operation.storage_size.owner, arith.ConstantOp)
    )


def _share(module: ir.Module, symbol: str, allocations: list[ir.OpView]) -> None:
    resource, size = ir.Type.parse(_TRANSIENT), max(map(_size_of, allocations))
    with ir.InsertionPoint(module.body):
        util.GlobalOp(symbol, ir.TypeAttr.get(resource), sym_visibility="private")
        initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])))
    with ir.InsertionPoint(initializer.regions[0].blocks.append()):
        affinity = allocations[0].affinity
        memory = stream.resource_alloc(
            resource, index(size).handle, uninitialized=True, affinity=affinity
        )
        util.GlobalStoreOp(memory, symbol)
        util.ReturnOp([])
    for allocation in allocations:
        for user in [use.owner for use in allocation.result.uses]:
            if isinstance(user, stream.ResourceDeallocaOp):
                _skip(user, user.result_timepoint)
        with ir.InsertionPoint(allocation):
            allocation.result.replace_all_uses_with(util.GlobalLoadOp(resource, symbol).result)
        _skip(allocation, allocation.result_timepoint)


def _size_of(allocation: ir.OpView) -> int:
    return int(allocation.storage_size.owner.value.value)


def _skip(operation: ir.OpView, finished: ir.Value) -> None:
    """What waited for an operation waits for whatever that one did."""
    with ir.InsertionPoint(operation):
        earlier = operation.await_timepoint
        finished.replace_all_uses_with(stream.timepoint_immediate() if earlier is None else earlier)
    operation.erase()
