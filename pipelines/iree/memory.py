"""What a module does with memory, read off its laid-out buffers."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from netkiln.artifact.record import Record
from netkiln.artifact.signature import ENTRY_POINT, Signature
from netkiln.dialect.bindings import arith, hal, ir, stream, util
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.iree.scratch import with_headroom
from netkiln.pipelines.legalize.tied_state import size_global
from netkiln.support import is_fixed
from netkiln.support.sizes import LARGEST_SYMBOL, evaluated

EXTERNAL = "!stream.resource<external>"  # the type of a caller's tensor
_VARIABLE = "!stream.resource<variable>"

Bytes: TypeAlias = int | None  # None where a size has no bound
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "util.align": lambda size, unit: ceil_div(size, unit) * unit,
    **dict.fromkeys(("arith.divui", "arith.divsi", "arith.floordivsi"), operator.floordiv),
    **dict.fromkeys(("arith.remui", "arith.remsi"), operator.mod),
    **dict.fromkeys(("arith.maxui", "arith.maxsi"), max),
    **dict.fromkeys(("arith.index_cast", "arith.index_castui", "arith.trunci"), int),
}


def with_memory_use(record: Record, module: ir.Module) -> Record:
    """Calls take turns, so only the entry point that needs the most counts."""
    symbols, main = ir.SymbolTable(module.operation), record.entry_points[ENTRY_POINT]
    initializers = (op for op in module.body if isinstance(op, util.InitializerOp))
    kept = [size for op in initializers for size in _allocations(op, [], main, symbols)]
    calls = [
        [*_allocations(symbols[name], [], signature, symbols), *_copies(signature)]
        for name, signature in record.entry_points.items()
    ]
    return replace(
        record,
        working_bytes=max(sum(filter(None, kept + call)) for call in calls),
        is_bounded=not any(None in sizes for sizes in (kept, *calls)),
        keeps_inputs=any(map(stores_external, module.body)),
    )


def stores_external(function: ir.OpView) -> bool:
    """Whether a tensor of the caller's becomes state as it is, without a copy."""
    stores = (op for op in _body(function) if isinstance(op, util.GlobalStoreOp))
    return any(str(store.value.type) == EXTERNAL for store in stores)


def _body(function: ir.OpView) -> Iterator[ir.OpView]:
    return (op for region in function.regions for block in region for op in block)


def _at_bounds(size: int, signature: Signature) -> Bytes:
    largest = evaluated(size, signature.bounds)
    return largest if is_fixed(largest) else None


def _copies(signature: Signature) -> Iterator[Bytes]:
    """A session copies the inputs for IREE, and the results for its caller."""
    specs = *signature.inputs.values(), *signature.largest_outputs.values()
    return (_at_bounds(spec.nbytes, signature) for spec in specs)


def _allocations(
    function: ir.OpView, arguments: list[Bytes], signature: Signature, symbols: ir.SymbolTable
) -> Iterator[Bytes]:
    """Their sizes when each symbol is at its bound. Weights are part of the file, and left out."""
    parameters = (x for block in [*function.regions[0]][:1] for x in block.arguments)
    known = dict(zip(parameters, arguments, strict=False))
    for op in _body(function):
        is_state = isinstance(op, stream.ResourceAllocOp) and str(op.result.type) == _VARIABLE
        if is_state or isinstance(op, stream.ResourceAllocaOp):
            size, maker = known.get(op.storage_size), op.storage_size.owner
            grows = not isinstance(maker, arith.ConstantOp) and str(op.result.type) != EXTERNAL
            yield size and (with_headroom(size) if grows else size)
        elif isinstance(op, util.CallOp):
            given = [*map(known.get, op.operands)]
            yield from _allocations(symbols[op.callee.value], given, signature, symbols)
        elif isinstance(op, util.AssumeIntOp):
            known |= zip(op.results, map(known.get, op.operands), strict=True)
        elif len(op.results) == 1:
            known[op.result] = _number(op, [*map(known.get, op.operands)], signature)


def _number(op: ir.OpView, operands: list[Bytes], signature: Signature) -> Bytes:
    match op:
        case arith.ConstantOp() if isinstance(op.value, ir.IntegerAttr):
            return int(op.value.value)
        case hal.BufferViewDimOp() if isinstance(op.buffer_view.owner, ir.Block):
            spec = [*signature.inputs.values()][ir.BlockArgument(op.buffer_view).arg_number]
            return _at_bounds(spec.shape[op.index.value], signature)
        case util.GlobalLoadOp():
            symbols = {size_global(n): name for n, name in enumerate(signature.successors)}
            return signature.bounds.get(symbols.get(op.global_.value, ""))
        case arith.MinUIOp() | arith.MinSIOp():  # as which a measured size meets its bound
            return min((n for n in operands if n is not None and n < LARGEST_SYMBOL), default=None)
    formula = _ARITHMETIC.get(op.operation.name)
    divides_by_zero = formula in (operator.floordiv, operator.mod) and operands[-1] == 0
    return formula(*operands) if formula and None not in operands and not divides_by_zero else None
