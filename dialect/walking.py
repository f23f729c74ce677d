"""The operations within an operation."""

from collections.abc import Iterator

from netkiln.dialect.bindings import func, ir

SYMBOL = "kiln.symbol"  # an index in generated code, until its function is given the value
UNCLAIMED = "kiln.unclaimed"  # holds a region until an op takes it
YIELD = "kiln.yield"  # ends the block of a kiln op's region


def is_kiln(operation: ir.OpView) -> bool:
    """Terminators do not count, since they compute nothing."""
    name: str = operation.operation.name
    return name.startswith("kiln.") and name != YIELD


def is_unused(operation: ir.OpView) -> bool:
    return is_kiln(operation) and not any(True for x in operation.results for _ in x.uses)


def is_dead(operation: ir.OpView) -> bool:
    """An op that defines or checks sizes matters to others that take no operand from it."""
    if not len(operation.results):
        return bool(operation.operation.name == UNCLAIMED)
    return is_unused(operation) and not defined_symbols(operation)


def defined_symbols(operation: ir.OpView) -> list[str]:
    attributes = operation.attributes
    return [name.value for name in attributes["symbols"]] if "symbols" in attributes else []


def is_beside(value: ir.Value, reader: ir.OpView) -> bool:
    """Whether they are in one block. Fusing into another could repeat work in a loop."""
    block = value.owner if isinstance(value.owner, ir.Block) else value.owner.operation.block
    return bool(reader.operation.block == block)


def terminator_of(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def children(operation: ir.OpView) -> Iterator[ir.OpView]:
    return (child for region in operation.regions for block in region for child in block)


def nested(operation: ir.OpView, *, skipping: str = "") -> Iterator[ir.OpView]:
    for child in children(operation):
        if child.operation.name != skipping:
            yield child
            yield from nested(child, skipping=skipping)


def tensor_blocks(operation: ir.OpView) -> list[ir.Block]:
    """Its own blocks, if they compute on whole tensors. The body of a loop nest does not."""
    if not operation.operation.name.startswith(("func.", "kiln.", "scf.")):
        return []
    return [block for region in operation.regions for block in region]


def operations(parent: ir.OpView) -> Iterator[ir.OpView]:
    """Those on whole tensors, at any depth, in the order of the text."""
    for operation in [operation for block in tensor_blocks(parent) for operation in block]:
        yield operation
        if len(operation.regions):
            yield from operations(operation)


def reads(operation: ir.OpView) -> list[ir.Value]:
    """Its operands, and those of the operations in its regions."""
    return [x for reader in (operation, *operations(operation)) for x in reader.operands]


def in_dataflow_order(function: func.FuncOp) -> list[ir.OpView]:
    """The live operations, each after its sources, in an order that ignores that of the text.

    The source of an operation's first operand comes as late as it can.
    """
    order, seen, pending = [], set(), _roots(function.entry_block)
    while pending:
        operation, has_its_sources = pending.pop()
        if has_its_sources:
            order.append(operation)
        elif operation not in seen:
            seen.add(operation)
            sources = [x.owner for x in operation.operands if isinstance(x, ir.OpResult)]
            pending += (operation, True), *((source, False) for source in sources)
            pending += (root for block in tensor_blocks(operation) for root in _roots(block))
    return order


def _roots(block: ir.Block) -> list[tuple[ir.OpView, bool]]:
    return [(root, False) for root in (terminator_of(block), *filter(defined_symbols, block))]
