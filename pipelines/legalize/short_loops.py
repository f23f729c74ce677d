"""Lets a session bound the measured sizes, on a Vulkan driver that cuts long loops short."""

from netkiln.artifact.record import LIMIT_MEASURES, LONG_LOOPS
from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.dialect.walking import operations
from netkiln.pipelines.emit.register import Register
from netkiln.pipelines.emit.symbols import BINDING
from netkiln.pipelines.legalize.checks import assert_valid
from netkiln.pipelines.legalize.module_globals import MutableGlobal, define_setter
from netkiln.support.sizes import LARGEST_SYMBOL

_PROBLEM = f"a size that depends on values is too large for a device that lacks {LONG_LOOPS}"


def limit_measures(program: Program) -> None:
    everything = (op for function in program.functions for op in operations(function))
    if not (bindings := [op for op in everything if op.operation.name == BINDING]):
        return
    with ir.InsertionPoint.at_block_begin(program.module.body):
        limit = MutableGlobal("most_measured", ir.IndexType.get(), LARGEST_SYMBOL)
        define_setter(LIMIT_MEASURES, limit)
    for binding in bindings:
        with ir.InsertionPoint(binding):
            fits = Register(binding.operands[0]) <= Register(limit.load())
            assert_valid(fits, _PROBLEM)
