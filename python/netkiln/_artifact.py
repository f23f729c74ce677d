"""A compiled model, in memory and as files."""

import mmap
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from netkiln._errors import concerning, require
from netkiln._files import PathLike, accessing, refuse_lfs_pointer, replacing
from netkiln._parameters import archive_beside, write_archive
from netkiln._record import Record
from netkiln._specs import Array

# How a failed check in an artifact words itself.
INVALID_INPUT = "invalid input <{}> for this model"
_FIRST_MEMBER, _HEAD_BYTES = b"module.fb", 64  # of the ZIP archive that a .vmfb is


@dataclass(frozen=True, eq=False)
class Artifact:
    """The result of `Model.compile`: an IREE module that `Session` runs."""

    _vmfb: bytes = field(repr=False)
    _external_weights: Mapping[str, Array] | None = field(default=None, repr=False)

    def save(self, path: PathLike) -> None:
        """Writes the `.vmfb`, and any external weights beside it as an `.irpa`.

        A failure leaves whatever was there untouched.
        """
        with ExitStack() as drafts:
            module = drafts.enter_context(replacing(path))
            module.write(self._vmfb)
            module.flush()
            if self._external_weights is not None:
                archive = archive_beside(Path(path))
                require(archive != Path(path), f"the weights go to {archive}; name the .vmfb")
                write_archive(self._external_weights, drafts.enter_context(replacing(archive)).name)


def is_artifact(path: Path) -> bool:
    if path.suffix.lower() == ".vmfb" or not path.is_file():
        return path.suffix.lower() == ".vmfb"
    with accessing(path, "read"), path.open("rb") as file:
        return _FIRST_MEMBER in file.read(_HEAD_BYTES)


def read_record(artifact: Artifact | Path) -> Record:
    if isinstance(artifact, Artifact):
        return Record.find_in(artifact._vmfb)
    refuse_lfs_pointer(artifact)
    with accessing(artifact, "read"), artifact.open("rb") as file:
        # A .vmfb ends in a ZIP directory, and IREE does not notice when that end is cut off.
        require(
            zipfile.is_zipfile(file),
            f"{artifact} is not a usable .vmfb: it is cut short, or a file of another kind; "
            "`netkiln compile` makes one",
        )
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents, concerning(artifact):
            return Record.find_in(contents)
