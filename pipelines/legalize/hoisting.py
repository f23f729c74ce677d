"""Moves marked dispatches on constants to the moment when an artifact is loaded."""

from collections.abc import Hashable

from netkiln._mlir import ir, util
from netkiln.dialect import Program

AT_LOAD = "kiln.at_load"


def hoist_to_load(program: Program) -> None:
    """Entry points share the results."""
    symbols: dict[Hashable, str] = {}
    for function in program.functions:
        for dispatch in [op for op in function.entry_block if AT_LOAD in op.attributes]:
            del dispatch.attributes[AT_LOAD]
            sources = [dispatch, *(operand.owner for operand in dispatch.operands)]
            key = tuple(tuple(dict(op.attributes).values()) for op in sources)
            if key not in symbols:
                symbols[key] = f"prepared_{len(symbols)}"
                with ir.InsertionPoint(function):
                    _define(symbols[key], dispatch)
            with ir.InsertionPoint(dispatch):
                loaded = util.GlobalLoadOp(dispatch.result.type, symbols[key]).result
            dispatch.result.replace_all_uses_with(loaded)
            dispatch.erase()


def _define(symbol: str, dispatch: ir.OpView) -> None:
    util.GlobalOp(symbol, ir.TypeAttr.get(dispatch.result.type), sym_visibility="private")
    initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])))
    with ir.InsertionPoint(initializer.regions[0].blocks.append()):
        constants = [operand.owner.clone().result for operand in dispatch.operands]
        moved = dispatch.clone()
        for position, constant in enumerate(constants):
            moved.operands[position] = constant
        util.GlobalStoreOp(moved.result, symbol)
        util.ReturnOp([])
