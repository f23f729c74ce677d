"""Runs IREE's compiler in a process of its own, so that a crash is an error.

It stops once, when the buffers are laid out, so that their life can be changed. A CPU's dispatches
have become code by then, whose mode of arithmetic is set. A GPU's are still to be translated.
It stops more often for CUDA, and for a program with branches or loops.
"""

import itertools
import os
import signal
import subprocess
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netkiln.artifact.checksums import seal
from netkiln.artifact.contents import Contents, contents_of
from netkiln.artifact.notes import append_notes
from netkiln.artifact.record import REFLECTION_KEY, Record
from netkiln.artifact.signature import ENTRY_POINT
from netkiln.dialect import Program
from netkiln.dialect.bindings import find_tool, ir, llvm
from netkiln.dialect.walking import children, nested
from netkiln.pipelines.cpu.subnormals import keep_subnormals_in
from netkiln.pipelines.iree import provenance
from netkiln.pipelines.iree.constants import Constants
from netkiln.pipelines.iree.control_flow import (
    STREAM_AFTER_PACKING,
    STREAM_UP_TO_PACKING,
    has_control_flow,
    lower_to_branches,
    spell_out_alignments,
    widen_block_arguments,
)
from netkiln.pipelines.iree.cuda_graphs import bind_directly, keep_graphs
from netkiln.pipelines.iree.divisibility import keep_true_divisors
from netkiln.pipelines.iree.empty_tensors import pad_bindings, skip_empty_dispatches
from netkiln.pipelines.iree.float_bits import launder_float_bits, reads_float_bits
from netkiln.pipelines.iree.gpu_kernels import fit_kernels
from netkiln.pipelines.iree.memory import with_memory_use
from netkiln.pipelines.iree.scratch import keep_scratch_memory
from netkiln.pipelines.iree.staging import add_staged_twins, is_worth_staging, signal_callers_fence
from netkiln.pipelines.iree.submissions import await_submissions, record_copies_anew
from netkiln.pipelines.options import Options
from netkiln.pipelines.targets import Target
from netkiln.support import NetkilnError
from netkiln.support.files import accessing

_WITHOUT_OPS = "--mlir-print-op-on-diagnostic=false"
_FLAGS = [
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    # Constants are folded already, and what is left unfolded is meant to stay small.
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    _WITHOUT_OPS,
]
_DISPATCHES = "dispatches"  # a folder
_MOST_DIAGNOSTIC_CHARACTERS = 600


class _Leg(NamedTuple):
    """One run of one of IREE's tools, and what is then changed in the module."""

    command: list[str]
    amend: Callable[[Program], None] | None = None


def run_compiler(program: Program, options: Options, record: Record) -> Contents:
    constants = Constants(program.parameters)
    amend = partial(_amend, program, options, constants, record)
    with (
        accessing(tempfile.gettempdir(), "compile in"),
        tempfile.TemporaryDirectory(prefix="netkiln-") as folder,
    ):
        source, result, dispatches = (Path(folder, n) for n in ("in.mlirbc", "out", _DISPATCHES))
        _write(program, result)
        for leg in _legs(program, options.target, record, amend):
            result.replace(source)
            _run([*leg.command, source.name, "-o", result.name], folder)
            if leg.amend:
                _write(_amended(result, leg.amend), result)
        with zipfile.ZipFile(result, "a") as vmfb:
            constants.fill_archive(vmfb)
            append_notes(vmfb, provenance.notes_from_dump(dispatches) | program.kernels)
        seal(result)
        return contents_of(result)


def _legs(
    program: Program, target: Target, record: Record, amend: Callable[[Program], None]
) -> list[_Leg]:
    def compiling(start: str, end: str) -> list[str]:
        pausing = ["--emit-mlir-bytecode"] * (end != "end")
        phases = f"--compile-from={start}", f"--compile-to={end}"
        return [find_tool("iree-compile"), *_FLAGS, *target.iree_flags, *phases, *pausing]

    def running(passes: str) -> list[str]:
        pipeline = f"--pass-pipeline=builtin.module({passes})"
        return [find_tool("iree-opt"), pipeline, "--emit-bytecode", _WITHOUT_OPS]

    laid_out = "executable-targets" if target.device == "cpu" else "executable-sources"
    dumping = provenance.dump_flags(_DISPATCHES)
    if has_branches := has_control_flow(program):
        legs = [
            _Leg(compiling("start", "flow"), lower_to_branches),
            _Leg(running(STREAM_UP_TO_PACKING), spell_out_alignments),
            _Leg(running(STREAM_AFTER_PACKING)),
            _Leg(compiling("stream", laid_out) + dumping, amend),
        ]
    else:
        legs = [_Leg(compiling("start", laid_out) + dumping, amend)]
    stops: dict[str, Callable[[Program], None]] = {}
    if target.device == "cuda":
        if reads_float_bits(program.module):
            stops["executable-targets"] = lambda paused: launder_float_bits(paused.module)
        stops["hal"] = partial(_amend_cuda_commands, record)
    if has_branches:
        stops["vm"] = widen_block_arguments
    phases = itertools.pairwise([laid_out, *stops, "end"])
    return legs + [_Leg(compiling(start, end), stops.get(end)) for start, end in phases]


def _write(program: Program, path: Path) -> None:
    with path.open("wb") as file:
        program.module.operation.write_bytecode(file)


def _amended(path: Path, amend: Callable[[Program], None]) -> Program:
    with (paused := Program(path.read_bytes())).editing():
        amend(paused)
    return paused


def _amend(
    source: Program, options: Options, constants: Constants, record: Record, paused: Program
) -> None:
    module, target = paused.module, options.target
    _embed(with_memory_use(record, module), module)
    constants.fill_module(module)
    if target.gpu is not None:
        fit_kernels(module, source.kernels, target.gpu, narrow=options.misaligned)
        keep_true_divisors(module)
    submissions = add_staged_twins(module) if is_worth_staging(record) else []
    if record.may_be_graph:
        bind_directly(module, submissions)
    if target.device == "vulkan":
        record_copies_anew(module)
        pad_bindings(module)
    await_submissions(module)
    if target.device != "cpu":
        for submission in submissions:
            signal_callers_fence(submission)
    keep_scratch_memory(module)
    if target.device == "cpu":
        inner = (x for op in nested(module.operation, skipping="llvm.func") for x in children(op))
        for function in [op for op in inner if isinstance(op, llvm.LLVMFuncOp)]:
            is_kernel = function.sym_name.value in source.kernels  # which sees to it itself
            if function.body.blocks and not is_kernel:
                keep_subnormals_in(function, target.architecture)


def _embed(record: Record, module: ir.Module) -> None:
    attributes = ir.SymbolTable(module.operation)[ENTRY_POINT].attributes
    entries = {entry.name: entry.attr for entry in attributes["iree.reflection"]}
    entries[REFLECTION_KEY] = ir.StringAttr.get(record.to_json())
    attributes["iree.reflection"] = ir.DictAttr.get(entries)


def _amend_cuda_commands(record: Record, paused: Program) -> None:
    if record.may_be_graph:
        keep_graphs(paused.module)
    skip_empty_dispatches(paused.module)


def _run(command: list[str], folder: str) -> None:
    environment = os.environ | {"TMPDIR": folder}  # so that its own drafts go with the folder
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, errors="replace"
    ) as compiler:
        try:
            _, diagnostics = compiler.communicate()
        finally:  # on Ctrl-C, `subprocess.run` would not wait for it to end
            compiler.kill()
            compiler.wait()
    if compiler.returncode:
        raise NetkilnError(_explain(compiler.returncode, diagnostics))


def _explain(status: int, diagnostics: str) -> str:
    what = f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
    lines = diagnostics.strip().splitlines()
    detail = "\n".join([line for line in lines if "error" in line] or lines)
    return (
        f"IREE's compiler {what}. Unless memory or disk space ran out, this is a fault in netkiln "
        "or IREE; another target, or the other setting of `tuned` (--untuned), may avoid it.\n"
        f"{detail[:_MOST_DIAGNOSTIC_CHARACTERS]}"
    ).strip()
