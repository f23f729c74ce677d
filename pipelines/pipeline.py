"""The order of the passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from netkiln.artifact.contents import crc_of
from netkiln.artifact.parameters import archive_of, fingerprint
from netkiln.artifact.record import Record
from netkiln.artifact.signature import ENTRY_POINT
from netkiln.artifact.vmfb import Artifact
from netkiln.dialect import Op, Program, ops
from netkiln.dialect.walking import operations
from netkiln.pipelines.boundary_images import layouts_of_frames, take_frames
from netkiln.pipelines.boundary_layouts import set_boundary_layouts
from netkiln.pipelines.cpu import CpuBackEnd
from netkiln.pipelines.fusion import BackEnd, emit_kernels, form_groups, prepare_kernels
from netkiln.pipelines.gpu import GpuBackEnd
from netkiln.pipelines.gpu.back_end import limit_tensors
from netkiln.pipelines.iree import MisalignedError, run_compiler
from netkiln.pipelines.legalize import legalize
from netkiln.pipelines.options import Options
from netkiln.pipelines.passes import (
    assign_layouts,
    cse,
    decompose,
    fold,
    form_integer_ops,
    fuse,
    recover_layers,
    sink_dequantize,
)
from netkiln.pipelines.passes.assembly import assemble_rows
from netkiln.pipelines.passes.caches import reserve_caches
from netkiln.pipelines.passes.invariants import hoist_invariants
from netkiln.pipelines.passes.precision import round_weights
from netkiln.pipelines.passes.scheduling import gather_measures
from netkiln.pipelines.passes.sharing import share_tensors
from netkiln.pipelines.vulkan import (
    compare_bits,
    emulate_subnormals,
    refine_divisions,
    required_features,
    separate_loop_nests,
)
from netkiln.pipelines.vulkan.features import symbolic_loop_steps
from netkiln.support.errors import require_choice
from netkiln.support.sizes import typical

_OPTIMIZE = (
    "hoist-invariants",
    "cse",
    "fold",
    "reserve-caches",
    "sink-dequantize",
    "form-integer-ops",
    "recover-layers",
    "decompose",
    "assemble-rows",
    "fuse",
    "share-tensors",
    "assign-layouts",
    "cse",
    "round-weights",
    "gather-measures",
)
_KERNELS = {
    "prepare-kernels": prepare_kernels,
    "form-groups": form_groups,
    "emit-kernels": emit_kernels,
}
_BACK_ENDS: dict[str, type[CpuBackEnd | GpuBackEnd]] = {"cpu": CpuBackEnd, "gpu": GpuBackEnd}
_LEGALIZE = ("sink-dequantize", "legalize")  # layouts and kernels have moved the weights again
_FOR_VULKAN = ("emulate-subnormals", "refine-divisions", "compare-bits", "separate-loop-nests")
_STATEFUL = ops.Seed.mnemonic, ops.State.mnemonic
_LEAST_THREADED_WORK = 5_000_000  # about 0.1 ms
STAGES = {
    "kiln": (),
    "optimized": _OPTIMIZE,
    "linalg": (*_OPTIMIZE, *_LEGALIZE),
    "kernels": (*_OPTIMIZE, "select-kernels", *_LEGALIZE, *_FOR_VULKAN),
}


def named_passes(options: Options) -> dict[str, Callable[[Program], None]]:
    return {
        "cse": cse,
        "dce": Program.erase_dead_code,
        "fold": fold,
        "hoist-invariants": hoist_invariants,
        "reserve-caches": reserve_caches,
        "sink-dequantize": sink_dequantize,
        "form-integer-ops": form_integer_ops,
        "recover-layers": recover_layers,
        "decompose": decompose,
        "assemble-rows": assemble_rows,
        "fuse": fuse,
        "share-tensors": share_tensors,
        "assign-layouts": assign_layouts,
        "round-weights": partial(round_weights, options=options),
        "gather-measures": gather_measures,
        **{name: partial(_with_back_end, options, [run]) for name, run in _KERNELS.items()},
        "select-kernels": partial(_with_back_end, options, [*_KERNELS.values()]),
        "legalize": partial(
            legalize,
            device=options.target.device,
            external_weights=options.external_weights,
            has_halves=options.precision != "f32",
        ),
        "emulate-subnormals": emulate_subnormals,
        "refine-divisions": refine_divisions,
        "compare-bits": compare_bits,
        "separate-loop-nests": separate_loop_nests,
    }


def _with_back_end(
    options: Options, passes: Sequence[Callable[[Program, BackEnd], None]], program: Program
) -> None:
    if options.tuned and options.target.back_end:
        for run in passes:
            run(program, _BACK_ENDS[options.target.back_end](program, options))


def lower(program: Program, stage: str, options: Options) -> Program:
    """A copy of the program at a later stage."""
    require_choice(stage, STAGES, "stage")
    lowered = _with_boundary(program, options)
    _run_passes(lowered, stage, options)
    return lowered


def compile_program(program: Program, options: Options) -> Artifact:
    try:
        return _compile(program, options)
    except MisalignedError as error:  # where tensors lie does not depend on the kernels' code
        return _compile(program, replace(options, misaligned=error.kernels))


def _compile(program: Program, options: Options) -> Artifact:
    target, lowered = options.target, _with_boundary(program, options)
    if target.gpu is not None:
        limit_tensors(lowered)
    entry_points = lowered.entry_points
    _run_passes(lowered, "kernels", options)
    is_external = options.external_weights and lowered.parameters
    irpa = archive_of(lowered.parameters) if is_external else None
    record = Record(
        iree_version=version("iree-base-compiler"),
        target=target.name,
        device=target.device,
        architecture=target.architecture,
        features=required_features(lowered) if target.device == "vulkan" else target.features,
        entry_points=entry_points,
        external_weights=fingerprint(lowered.parameters) if irpa else None,
        weights_checksum=crc_of(irpa) if irpa else None,
        loop_steps=symbolic_loop_steps(lowered) if target.device == "vulkan" else (),
        is_small=_work(program) < _LEAST_THREADED_WORK,
        has_state=bool(entry_points[ENTRY_POINT].state)
        or any(op.name in _STATEFUL for f in program.functions for op in operations(f)),
    )
    return Artifact(run_compiler(lowered, options, record), irpa)


def _work(program: Program) -> int:
    """Of the largest entry point, in multiply-adds. An element takes about as long as ten."""
    with program.editing() as builder:
        described = (filter(None, map(builder.read, operations(f))) for f in program.functions)
        return max(
            sum(typical(op.multiply_adds + 10 * _size(op)) for op in ops) for ops in described
        )


def _size(op: Op) -> int:
    return sum(spec.size for spec in op.infer_all())


def _with_boundary(program: Program, options: Options) -> Program:
    copy, inputs = program.clone(), program.entry_points[ENTRY_POINT].inputs
    layouts = layouts_of_frames(inputs, options.images, options.input_layouts)
    set_boundary_layouts(copy, layouts, options.output_layouts)
    take_frames(copy, options.images)
    return copy


def _run_passes(program: Program, stage: str, options: Options) -> None:
    passes = named_passes(options)
    for name in STAGES[stage]:
        if name not in _FOR_VULKAN or options.target.device == "vulkan":
            passes[name](program)
