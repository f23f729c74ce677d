"""Common subexpression elimination. MLIR's own skips unregistered ops."""

from collections import ChainMap
from collections.abc import Hashable

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.dialect.walking import is_kiln


def cse(program: Program) -> None:
    for function in program.functions:
        _eliminate(function.entry_block, ChainMap())
    program.erase_dead_code()


def _eliminate(block: ir.Block, computed: ChainMap[Hashable, ir.OpView]) -> None:
    """An op in a region can give way to one from around it, but not the reverse."""
    for operation in filter(is_kiln, block):
        for region in operation.regions:
            _eliminate(region.blocks[0], computed.new_child())
        attributes = tuple(dict(operation.attributes).items())
        key = operation.operation.name, tuple(operation.operands), attributes
        if (
            not len(operation.regions)
            and (first := computed.setdefault(key, operation)) != operation
        ):
            for repeated, original in zip(operation.results, first.results, strict=True):
                repeated.replace_all_uses_with(original)
