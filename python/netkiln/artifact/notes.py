"""What a profile says about each kernel. It is a member of the ZIP archive that a .vmfb is."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

_MEMBER = "kernels.json"


class KernelNote(NamedTuple):
    """The counts are for one call, and 0 if unknown."""

    nodes: list[str]
    multiply_adds: int = 0
    bytes: int = 0


def append_notes(vmfb: zipfile.ZipFile, notes: Mapping[str, KernelNote]) -> None:
    undated = zipfile.ZipInfo(_MEMBER)
    vmfb.writestr(undated, json.dumps(notes, sort_keys=True), zipfile.ZIP_DEFLATED)


def read_notes(vmfb: Path | IO[bytes]) -> dict[str, KernelNote]:
    with zipfile.ZipFile(vmfb) as archive:
        return {name: KernelNote(*note) for name, note in json.loads(archive.read(_MEMBER)).items()}
