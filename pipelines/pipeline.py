"""The order of the passes."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from netkiln._artifact import REFLECTION_KEY, Artifact, Record
from netkiln._errors import quoted, require
from netkiln._mlir import ir
from netkiln.dialect import Program
from netkiln.pipelines.iree import run_compiler
from netkiln.pipelines.kernels import select_kernels
from netkiln.pipelines.legalize import legalize
from netkiln.pipelines.passes import (
    assign_layouts,
    cse,
    decompose,
    fold,
    form_integer_ops,
    fuse,
    sink_dequantize,
)
from netkiln.pipelines.targets import Target

_OPTIMIZE = (
    "cse",
    "fold",
    "sink-dequantize",
    "form-integer-ops",
    "decompose",
    "fuse",
    "assign-layouts",
    "cse",
)
_LEGALIZE = ("sink-dequantize", "legalize")  # layouts and kernels have moved the weights again
STAGES = {
    "kiln": (),
    "optimized": _OPTIMIZE,
    "linalg": (*_OPTIMIZE, *_LEGALIZE),
    "kernels": (*_OPTIMIZE, "select-kernels", *_LEGALIZE),
}


def named_passes(target: Target) -> dict[str, Callable[[Program], None]]:
    return {
        "cse": cse,
        "dce": Program.erase_dead_code,
        "fold": fold,
        "sink-dequantize": sink_dequantize,
        "form-integer-ops": form_integer_ops,
        "decompose": decompose,
        "fuse": fuse,
        "assign-layouts": assign_layouts,
        "select-kernels": partial(select_kernels, vectors=target.vectors),
        "legalize": legalize,
    }


def lower(program: Program, stage: str, target: Target, *, tuned: bool) -> Program:
    """A copy of the program at a later stage."""
    require(stage in STAGES, f"unknown stage {stage!r}; use one of {quoted(STAGES)}")
    passes, lowered = named_passes(target), program.clone()
    for name in STAGES[stage]:
        if tuned or name != "select-kernels":
            passes[name](lowered)
    return lowered


def compile_program(program: Program, target: Target, *, tuned: bool) -> Artifact:
    record = Record(
        iree_version=version("iree-base-compiler"),
        target=target.name,
        architecture=target.architecture,
        cpu_features=target.features,
        signature=program.signature,
    )
    lowered = lower(program, "kernels", target, tuned=tuned)
    with lowered.context:
        reflection = {REFLECTION_KEY: ir.StringAttr.get(record.to_json())}
        lowered.main.attributes["iree.reflection"] = ir.DictAttr.get(reflection)
    return Artifact(run_compiler(lowered, target))
