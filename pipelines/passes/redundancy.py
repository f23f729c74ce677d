"""Common subexpression elimination. MLIR's own skips unregistered ops."""

from collections.abc import Hashable

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.dialect.program import is_kiln


def cse(program: Program) -> None:
    for function in program.functions:
        computed: dict[Hashable, ir.Value] = {}
        for operation in filter(is_kiln, function.entry_block):
            attributes = tuple(dict(operation.attributes).items())
            key = operation.operation.name, tuple(operation.operands), attributes
            first = computed.setdefault(key, operation.result)
            if first != operation.result:
                operation.result.replace_all_uses_with(first)
    program.erase_dead_code()
