"""Finds the model's nodes in the dispatches that IREE formed."""

from collections.abc import Iterator
from pathlib import Path

from netkiln.artifact.notes import KernelNote
from netkiln.artifact.signature import ENTRY_POINT
from netkiln.dialect import Program
from netkiln.dialect.bindings import ir


def dump_flags(folder: str) -> list[str]:
    return [f"--iree-hal-dump-executable-sources-to={folder}", "--mlir-print-debuginfo"]


def notes_from_dump(folder: Path) -> dict[str, KernelNote]:
    notes: dict[str, KernelNote] = {}

    def note(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "func.func":
            nodes = (node for op in operation.regions[0].blocks[0] for node in _nodes(op.location))
            notes[operation.attributes["sym_name"].value] = KernelNote([*dict.fromkeys(nodes)])
        return ir.WalkResult.ADVANCE

    with Program().context:
        for source in folder.glob(f"*{ENTRY_POINT}*_dispatch_*.mlir"):
            ir.Module.parse(source.read_bytes()).operation.walk(note)
    return notes


def _nodes(location: ir.Location) -> Iterator[str]:
    if isinstance(location, ir.NameLoc):
        yield location.name_str
    elif isinstance(location, ir.CallSiteLoc):
        yield from _nodes(location.callee)
    elif isinstance(location, ir.FusedLoc):
        for part in location.locations:
            yield from _nodes(part)
