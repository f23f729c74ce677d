"""Orders a block's ops so that the host waits for the device as seldom as it can.

Each `kiln.measure` is such a wait, but those that stand together share one.
"""

from typing import TypeAlias

from netkiln.dialect import Builder, Program, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.measures import symbols_of
from netkiln.dialect.walking import defined_symbols, operations, reads, tensor_blocks

# Within a stage, the host reads sizes and checks them, and then the device computes.
_ORDER = {ops.Measure.mnemonic: 0, ops.Require.mnemonic: 1}
_COMPUTING = len(_ORDER)
_Turn: TypeAlias = tuple[int, int]  # a stage, and a place in that order


def gather_measures(program: Program) -> None:
    program.erase_unused_measures()
    with program.editing() as b:
        for function in program.functions:
            parents = function, *operations(function)
            for block in [block for parent in parents for block in tensor_blocks(parent)]:
                if any(operation.name == ops.Measure.mnemonic for operation in block):
                    _schedule(b, block)


def _schedule(b: Builder, block: ir.Block) -> None:
    """Each op goes into the first stage in which its operands and its checked sizes exist."""
    *body, terminator = block
    turns: dict[ir.OpView, _Turn] = {}
    ready: dict[str | ir.Value, _Turn] = {}
    for operation in body:
        symbols, kind = symbols_of(b, operation), _ORDER.get(operation.name, _COMPUTING)
        tensors = (ready.get(x, (0, _COMPUTING)) for x in reads(operation))
        stage, last = max([(0, 0), *tensors, *(ready.get(name, (0, 0)) for name in symbols)])
        turn = turns[operation] = stage + (kind < last), kind
        checked = symbols if operation.name == ops.Require.mnemonic else ()
        ready |= dict.fromkeys([*operation.results, *defined_symbols(operation), *checked], turn)
    for operation in sorted(body, key=turns.__getitem__):
        operation.move_before(terminator)
