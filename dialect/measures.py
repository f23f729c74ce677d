"""Which operations define measured sizes, and which depend on them.

No operand shows that dependence. A pass that moves an op earlier must ask for it here.
"""

from collections.abc import Iterator

from netkiln.dialect import ops
from netkiln.dialect.attributes import symbolic_sizes
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.scope import Place
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import defined_symbols, is_unused, operations
from netkiln.support.sizes import name_of, symbols_in


def symbols_of(b: Builder, operation: ir.OpView) -> set[str]:
    """Those in its types and attributes, and in its regions'."""
    members = operation, *operations(operation)
    return {name for member in members for name in _own_symbols(b, member)}


def _own_symbols(b: Builder, operation: ir.OpView) -> list[str]:
    values = *operation.operands, *operation.results
    types = (x.type for x in values if not x.type.has_static_shape)
    op = b.read(operation)
    attributes = () if op is None else (getattr(op, f.name) for f in op.attribute_fields)
    return symbols_in(*symbolic_sizes((*map(spec_of, types), *attributes)))


def definitions(function: func.FuncOp) -> Iterator[tuple[str, Place]]:
    for operation in filter(defined_symbols, operations(function)):
        after = Place(operation.operation.block, operation)
        places = dict.fromkeys(defined_symbols(operation), after)
        if operation.name == ops.Loop.mnemonic:
            start = Place(operation.regions[0].blocks[0])
            sizes = (size for x in start.block.arguments for size in spec_of(x.type).shape)
            places |= dict.fromkeys(places.keys() & set(map(name_of, sizes)), start)
        yield from places.items()


def erase_unused_measures(b: Builder, function: func.FuncOp) -> None:
    """With all that only they read. One that is checked stays, since later shapes rely on that."""
    listed, needed = list(operations(function)), set[str]()
    if not any(map(defined_symbols, listed)):
        return
    for operation in reversed(listed):
        is_check = operation.name == ops.Require.mnemonic
        if is_check or needed.intersection(defined_symbols(operation)) or not is_unused(operation):
            needed.update(_own_symbols(b, operation))
        else:
            operation.erase()
