"""Legalization of every kiln op to linalg, tensor, arith, math and scf.

Importing a module registers its lowerings.
"""

from netkiln.artifact.record import Device
from netkiln.dialect import Program
from netkiln.dialect.bindings import passmanager
from netkiln.pipelines.legalize import (
    contractions,
    control,
    detection,
    elementwise,
    indexing,
    movement,
    quantized,
    reductions,
    sequential,
    sizes,
    transformers,
)
from netkiln.pipelines.legalize.checks import lower_checks
from netkiln.pipelines.legalize.hoisting import hoist_to_load
from netkiln.pipelines.legalize.lowering import LOWERINGS, Legalizer
from netkiln.pipelines.legalize.parallel import PARALLEL
from netkiln.pipelines.legalize.short_loops import limit_measures
from netkiln.pipelines.legalize.signature import lower_signature
from netkiln.pipelines.legalize.state import lower_state
from netkiln.pipelines.legalize.vulkan import VULKAN
from netkiln.pipelines.legalize.weights import EMBEDDING, Embedder
from netkiln.pipelines.patterns import Patterns
from netkiln.support import is_half

_LOWERINGS_FOR = {
    "cpu": LOWERINGS,
    "cuda": Patterns(PARALLEL, LOWERINGS),
    "vulkan": Patterns(VULKAN, LOWERINGS),
}


def legalize(
    program: Program,
    device: Device = "cpu",
    *,
    external_weights: bool = False,
    has_halves: bool = False,
) -> None:
    """Where a model `has_halves`, float32 weights that are exact in 16 bits are stored so."""
    lowerings = _LOWERINGS_FOR[device]
    has_halves = has_halves or any(map(is_half, program.operand_dtypes))
    with program.editing() as builder:
        for function in program.functions:
            lower_checks(builder, function)
            lower_state(builder, function)
        # NVIDIA's Vulkan driver drops terms of a sum that a loop keeps in memory, as IREE's do.
        legalizer = Legalizer(program.weights, lowerings, reduces_in_body=device == "vulkan")
        lowerings.apply_once(program, legalizer)
        embedder = Embedder(program, external=external_weights, has_halves=has_halves)
        EMBEDDING.apply_once(program, embedder)
        if device == "vulkan":
            limit_measures(program)
        for function in program.functions:
            lower_signature(builder, function)
        cleanup = passmanager.PassManager.parse("builtin.module(reconcile-unrealized-casts, cse)")
        cleanup.run(program.module.operation)
        hoist_to_load(program)
