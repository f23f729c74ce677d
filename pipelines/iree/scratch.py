"""Keeps the memory of intermediate tensors from call to call.

IREE allocates it for each call. The C library hands large blocks back to the system in between, and
every page then faults again. A GPU's driver is slower still.
"""

from collections import Counter, defaultdict
from functools import partial
from typing import TypeVar

from netkiln.dialect.bindings import arith, ir, stream, util
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import Register, index
from netkiln.pipelines.legalize.module_globals import MutableGlobal, define_global

Size = TypeVar("Size", int, Register)

KEPT = "kiln.kept"  # marks the allocation of an input or result that no caller sees
_LEAST_BYTES = 4096
_INTERNAL = "!stream.resource<transient>", "!stream.resource<staging>"


def keep_scratch_memory(module: ir.Module) -> None:
    """Calls take turns and end with a wait, so the entry points share their nth allocations."""
    sharing: dict[tuple[ir.Type, int], list[ir.OpView]] = defaultdict(list)
    growing: list[ir.OpView] = []
    for function in (op for op in module.body if isinstance(op, util.FuncOp)):
        counts = Counter[ir.Type]()
        for allocation in filter(
            _is_scratch, (op for block in function.regions[0] for op in block)
        ):
            resource = allocation.result.type
            if isinstance(allocation.storage_size.owner, arith.ConstantOp):
                sharing[resource, counts[resource]].append(allocation)
                counts[resource] += 1
            else:
                growing.append(allocation)
    for number, allocations in enumerate(sharing.values()):
        _share(module, f"scratch_{number}", allocations)
    for number, allocation in enumerate(growing):
        _keep_largest(module, f"growing_scratch_{number}", allocation)


def _is_scratch(operation: ir.OpView) -> bool:
    return (
        isinstance(operation, stream.ResourceAllocaOp)
        and (str(operation.result.type) in _INTERNAL or KEPT in operation.attributes)
        and not _is_carried(operation.result)
    )


def _is_carried(resource: ir.Value) -> bool:
    """By a branch, perhaps into the next step of a loop, which must then write elsewhere."""
    users = [use.owner for use in resource.uses]
    views = (x for user in users for x in user.results if x.type == resource.type)
    return any(len(user.successors) for user in users) or any(map(_is_carried, views))


def _share(module: ir.Module, symbol: str, allocations: list[ir.OpView]) -> None:
    resource, size = allocations[0].result.type, max(map(_size_of, allocations))
    allocate = partial(stream.resource_alloc, uninitialized=True, affinity=allocations[0].affinity)
    with ir.InsertionPoint(module.body):
        define_global(symbol, resource, lambda: allocate(resource, index(size).handle))
    for allocation in allocations:
        with ir.InsertionPoint(allocation):
            _replace(allocation, util.GlobalLoadOp(resource, symbol).result)


def with_headroom(size: Size) -> Size:
    return size + size // 4 + _LEAST_BYTES


def _keep_largest(module: ir.Module, symbol: str, allocation: ir.OpView) -> None:
    """For a size that depends on symbols. It grows in large steps, as a decoder's does slowly."""
    with ir.InsertionPoint(module.body):
        memory = MutableGlobal(symbol, allocation.result.type)
        room = MutableGlobal(f"{symbol}_size", ir.IndexType.get())
    with ir.InsertionPoint(allocation):
        needed, kept = Register(allocation.storage_size), [Register(memory.load())]
        with when(needed >= Register(room.load()), carrying=kept):
            size = with_headroom(needed).handle
            new = stream.resource_alloc(
                memory.type, size, uninitialized=True, affinity=allocation.affinity
            )
            memory.store(new)
            room.store(size)
            kept[0] = Register(new)
        _replace(allocation, kept[0].handle)


def _replace(allocation: ir.OpView, resource: ir.Value) -> None:
    for user in [use.owner for use in allocation.result.uses]:
        if isinstance(user, stream.ResourceDeallocaOp):
            _skip(user, user.result_timepoint)
    allocation.result.replace_all_uses_with(resource)
    _skip(allocation, allocation.result_timepoint)


def _size_of(allocation: ir.OpView) -> int:
    return int(allocation.storage_size.owner.value.value)


def _skip(operation: ir.OpView, finished: ir.Value) -> None:
    """What waited for an operation waits for whatever that one did."""
    with ir.InsertionPoint(operation):
        earlier = operation.await_timepoint
        finished.replace_all_uses_with(stream.timepoint_immediate() if earlier is None else earlier)
    operation.erase()
