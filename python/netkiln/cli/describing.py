"""Describes artifacts, targets and devices."""

import itertools
import shlex
from collections.abc import Mapping
from pathlib import Path

import typer
from rich.filesize import decimal

from netkiln.artifact.parameters import archive_beside
from netkiln.artifact.record import Record
from netkiln.artifact.signature import Signature
from netkiln.artifact.stock import stock_arguments
from netkiln.artifact.vmfb import load_artifact
from netkiln.runtime.devices import check_machine, find_gpus
from netkiln.support import NetkilnError, host, quoted
from netkiln.support.errors import printable
from netkiln.support.installation import has_compiler

app = typer.Typer()


def describe_artifact(artifact: Path) -> None:
    """Works whichever machine it is for."""
    record = load_artifact(artifact).record
    print(summary(artifact, record))
    facts = {
        "target": ", ".join(dict.fromkeys([record.target, record.architecture])),
        "features": ", ".join(record.features) or "none",
        "IREE": record.iree_version,
        "size": _size(artifact),
    }
    if record.external_weights is not None:
        archive = archive_beside(artifact)
        facts["weights"] = f"{archive}, {_size(archive)}"
    try:
        check_machine(record)
        facts["runs here"] = "yes"
    except NetkilnError as error:
        facts["runs here"] = f"no: {error}"
    _print_columns(facts)
    for function, signature in record.entry_points.items():
        print()
        print_signature(signature)
        print(shlex.join(["iree-run-module", *stock_arguments(artifact, record, function, Path())]))


def summary(artifact: Path, record: Record) -> str:
    """A session holds a copy of the files, so they count as memory."""
    size = artifact.stat().st_size
    archive = 0 if record.external_weights is None else archive_beside(artifact).stat().st_size
    target = f"cpu ({record.architecture})" if record.target == "cpu" else record.target
    line = f"{printable(str(artifact))}: for {target}, {decimal(size)}"
    line += f" and {decimal(archive)} of weights" * bool(archive)
    if record.working_bytes is None:
        return line
    memory = f"{decimal(size + archive + record.working_bytes)} of memory"
    return f"{line}; a run needs {memory}" + ", and more as its sizes grow" * (
        not record.is_bounded
    )


def print_signature(signature: Signature) -> None:
    for role, specs in ("input", signature.inputs), ("output", signature.outputs):
        for name, spec in specs.items():
            print(f"{role} {name!r}: {printable(str(spec))}")
    for text, names in itertools.groupby(signature.state, lambda state: str(state.type)):
        print(f"state {quoted((state.name for state in names), 2)}: {printable(text)}")
    for requirement in signature.requirements:
        print(f"each run needs {printable(str(requirement))}")


def _size(path: Path) -> str:
    return f"{path.stat().st_size:,} bytes"


@app.command(epilog="Example: netkiln targets")
def targets() -> None:
    """Lists what `compile --target` takes, and this machine's devices."""
    if has_compiler():
        from netkiln.pipelines.targets import describe_targets

        print("Targets:")
        _print_columns(describe_targets(), indent="  ")
    devices = {"cpu": " ".join([f"{host.architecture()}:", *sorted(host.cpu_features())])}
    for device in "vulkan", "cuda":
        gpus = {f"{device} {number}": gpu.name for number, gpu in enumerate(find_gpus(device))}
        devices |= gpus or {device: "none found"}
    print("Devices:")
    _print_columns(devices, indent="  ")


def _print_columns(rows: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, rows))
    for label, text in rows.items():
        print(f"{indent}{label:{width}}  {text}")
