"""The seed is a number on the host, which each run advances and the function `seed` sets."""

import numpy as np

from netkiln.artifact.record import DEFAULT_SEED, SET_SEED
from netkiln.dialect import Builder, ops
from netkiln.dialect.bindings import func, ir, util
from netkiln.dialect.walking import operations, terminator_of
from netkiln.pipelines.emit.register import I64, Register
from netkiln.pipelines.legalize.loops import map_over
from netkiln.pipelines.legalize.module_globals import MutableGlobal, define_setter

_GLOBAL = "current_seed"
# Odd, and far from any small number, so that the runs of one seed do not meet those of the next.
_STRIDE = 0x2545F4914F6CDD1D


def lower_seed(b: Builder, function: func.FuncOp) -> None:
    readers = [op for op in operations(function) if op.name == ops.Seed.mnemonic]
    if not readers:
        return
    word = ir.IntegerType.get_signless(64)
    if _GLOBAL not in ir.SymbolTable(function.operation.parent):  # entry points share it
        with ir.InsertionPoint(function):
            define_setter(SET_SEED, MutableGlobal(_GLOBAL, word, DEFAULT_SEED))
    with ir.InsertionPoint.at_block_begin(function.entry_block):
        current = Register(util.GlobalLoadOp(word, _GLOBAL).result, I64)
        seed = map_over(b, ops.Seed().infer(), [], lambda: current.convert(np.dtype(np.uint64)))
    with ir.InsertionPoint(terminator_of(function.entry_block)):
        util.GlobalStoreOp((current + _STRIDE).handle, _GLOBAL)
    for operation in readers:
        operation.result.replace_all_uses_with(seed.handle)
        operation.erase()
