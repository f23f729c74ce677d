"""The call to IREE's compiler. It runs in a process of its own, so that a crash is an error."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

from netkiln._errors import NetkilnError
from netkiln._files import accessing
from netkiln._mlir import find_tool
from netkiln._notes import append_notes
from netkiln.dialect import Program
from netkiln.pipelines import provenance
from netkiln.pipelines.targets import Target

_FLAGS = [
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    # Constants are folded already, and what is left unfolded is meant to stay small.
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    "--mlir-print-op-on-diagnostic=false",
]
_MOST_DIAGNOSTIC_CHARACTERS = 600


def run_compiler(program: Program, target: Target) -> bytes:
    with (
        accessing(tempfile.gettempdir(), "compile in"),
        tempfile.TemporaryDirectory(prefix="netkiln-") as folder,
    ):
        source, artifact = Path(folder, "model.mlirbc"), Path(folder, "model.vmfb")
        sources = Path(folder, "dispatches")
        with source.open("wb") as file:
            program.module.operation.write_bytecode(file)
        files = source.name, "-o", artifact.name, *provenance.dump_flags(sources.name)
        _run([find_tool("iree-compile"), *files, *_FLAGS, *target.iree_flags], folder)
        append_notes(artifact, provenance.notes_from_dump(sources) | program.kernels)
        return artifact.read_bytes()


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
