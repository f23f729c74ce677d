"""Moves out of a loop what each of its steps would compute alike."""

from netkiln.dialect import Program, ops
from netkiln.dialect.walking import is_beside, is_kiln, operations


def hoist_invariants(program: Program) -> None:
    """Ops are defined for any operands, so only a check must wait for a step to be taken."""
    with program.editing():
        loops = [
            op for f in program.functions for op in operations(f) if op.name == ops.Loop.mnemonic
        ]
        for loop in reversed(loops):
            for operation in filter(is_kiln, list(loop.regions[0].blocks[0])):
                is_plain = not len(operation.regions) and operation.name != ops.Check.mnemonic
                if is_plain and not any(is_beside(x, operation) for x in operation.operands):
                    operation.move_before(loop)
