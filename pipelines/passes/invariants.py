"""Moves out of a loop what each of its steps would compute alike."""

from netkiln.dialect import Builder, Program, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.measures import symbols_of
from netkiln.dialect.walking import defined_symbols, is_beside, is_kiln, operations


def hoist_invariants(program: Program) -> None:
    """Ops are defined for any operands, so only a check or a size must wait for a step."""
    with program.editing() as b:
        loops = [
            op for f in program.functions for op in operations(f) if op.name == ops.Loop.mnemonic
        ]
        for loop in reversed(loops):
            _hoist(b, loop)


def _hoist(b: Builder, loop: ir.OpView) -> None:
    body = list(filter(is_kiln, loop.regions[0].blocks[0]))
    own = {name for operation in (loop, *body) for name in defined_symbols(operation)}
    checks_sizes = any(operation.name == ops.Require.mnemonic for operation in body)
    for operation in body:
        is_plain = len(operation.results) and not len(operation.regions)
        if not is_plain or operation.name == ops.Check.mnemonic:
            continue
        if any(is_beside(x, operation) for x in operation.operands):
            continue
        symbols = symbols_of(b, operation)
        if not (symbols if checks_sizes else symbols & own):
            operation.move_before(loop)
