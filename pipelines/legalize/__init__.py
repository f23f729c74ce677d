"""Legalization of every kiln op to linalg, tensor, arith, math and scf."""

from netkiln._mlir import passmanager
from netkiln.dialect import Program
from netkiln.pipelines.legalize import contractions, elementwise, indexing, movement, reductions
from netkiln.pipelines.legalize.boundary import EMBEDDING, make_signature_signless
from netkiln.pipelines.legalize.lowering import LOWERINGS, Legalizer

__all__ = ["contractions", "elementwise", "indexing", "legalize", "movement", "reductions"]


def legalize(program: Program) -> None:
    with program.editing() as builder:
        LOWERINGS.apply_once(program, Legalizer(program.weights))
        EMBEDDING.apply_once(program, builder)
        for function in program.functions:
            make_signature_signless(function)
        cleanup = passmanager.PassManager.parse("builtin.module(reconcile-unrealized-casts, cse)")
        cleanup.run(program.module.operation)
