"""Moves marked ops on constants to the moment when an artifact is loaded."""

from collections.abc import Hashable
from functools import partial

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir, util
from netkiln.dialect.walking import operations
from netkiln.pipelines.legalize.module_globals import define_global

AT_LOAD = "kiln.at_load"


def hoist_to_load(program: Program) -> None:
    """Entry points share the results."""
    symbols: dict[Hashable, str] = {}
    for function in program.functions:
        for operation in [op for op in operations(function) if AT_LOAD in op.attributes]:
            del operation.attributes[AT_LOAD]
            sources = [operation, *(operand.owner for operand in operation.operands)]
            key = tuple((op.result.type, *dict(op.attributes).values()) for op in sources)
            if key not in symbols:
                symbols[key] = f"prepared_{len(symbols)}"
                with ir.InsertionPoint(function):
                    compute = partial(_on_constants, operation)
                    define_global(symbols[key], operation.result.type, compute)
            with ir.InsertionPoint(operation):
                loaded = util.GlobalLoadOp(operation.result.type, symbols[key]).result
            operation.result.replace_all_uses_with(loaded)
            operation.erase()


def _on_constants(operation: ir.OpView) -> ir.Value:
    constants = [operand.owner.clone().result for operand in operation.operands]
    moved = operation.clone()
    for position, constant in enumerate(constants):
        moved.operands[position] = constant
    return moved.result
