"""A compiled model, in memory and as files."""

import io
import mmap
import zipfile
import zlib
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from netkiln.artifact.checksums import is_sealed, matches_seal
from netkiln.artifact.contents import Contents, chunks
from netkiln.artifact.parameters import archive_beside, check_archive
from netkiln.artifact.record import Record
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.files import PathLike, accessing, as_path, refuse_lfs_pointer, replacing
from netkiln.support.limits import within_means

# How a failed check in an artifact words itself.
INVALID_INPUT = "invalid input <{}> for this model"
_FIRST_MEMBER, _HEAD_BYTES = b"module.fb", 64  # of the ZIP archive that a .vmfb is
_DAMAGED = "it is damaged, since its checksum does not match; copy or compile it again"


@dataclass(frozen=True, eq=False)
class Artifact:
    """The result of `Model.compile`: an IREE module that `Session` runs."""

    _vmfb: Contents = field(repr=False)
    _irpa: Contents | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return Artifact, (bytes(self._vmfb), self._irpa and bytes(self._irpa))

    def save(self, path: PathLike) -> None:
        """Writes the `.vmfb`, and any external weights beside it as an `.irpa`.

        A failure leaves whatever was there untouched.
        """
        files = {(path := as_path(path, "the artifact")): self._vmfb}
        if self._irpa is not None:
            archive = archive_beside(path)
            require(archive != path, f"the weights go to {archive}; name the .vmfb")
            files[archive] = self._irpa
        with ExitStack() as drafts:
            for destination, contents in files.items():
                draft = drafts.enter_context(replacing(destination))
                draft.writelines(chunks(contents))
                draft.flush()


class LoadedArtifact(NamedTuple):
    """Checked copies that no file backs, so that no other process can change or truncate them."""

    record: Record
    vmfb: mmap.mmap
    irpa: mmap.mmap | None


def is_artifact(path: Path) -> bool:
    if path.suffix.lower() == ".vmfb" or not path.is_file():
        return path.suffix.lower() == ".vmfb"
    with accessing(path, "read"), path.open("rb") as file:
        return _FIRST_MEMBER in file.read(_HEAD_BYTES)


def read_record(artifact: Artifact | Path) -> Record:
    if isinstance(artifact, Artifact):
        return Record.find_in(artifact._vmfb)
    return _read_module(artifact)[0]


def load_artifact(artifact: Artifact | Path) -> LoadedArtifact:
    if isinstance(artifact, Artifact):
        vmfb, irpa = artifact._vmfb, artifact._irpa
        weights = None if irpa is None else _in_pages(irpa)
        return LoadedArtifact(Record.find_in(vmfb), _in_pages(vmfb), weights)
    record, module = _read_module(artifact)
    if record.external_weights is None:
        return LoadedArtifact(record, module, None)
    with concerning(artifact):
        return LoadedArtifact(record, module, _read_archive(archive_beside(artifact), record))


def _read_module(path: Path) -> tuple[Record, mmap.mmap]:
    refuse_lfs_pointer(path)
    with accessing(path, "read"), path.open("rb") as file:
        # A .vmfb ends in a ZIP directory, and IREE does not notice when that end is cut off.
        require(
            zipfile.is_zipfile(file),
            f"{path} is not a usable .vmfb: it is cut short, or a file of another kind; "
            "`netkiln compile` makes one",
        )
        with concerning(path):
            vmfb = _copy_of(file)
            return _checked_record(vmfb, file), vmfb


def _checked_record(vmfb: Contents, file: BinaryIO) -> Record:
    require(not is_sealed(vmfb) or matches_seal(vmfb), _DAMAGED)
    record = Record.find_in(vmfb)
    require(is_sealed(vmfb) or (record.format_version == 1 and _has_whole_members(file)), _DAMAGED)
    return record


def _has_whole_members(file: BinaryIO) -> bool:
    """By the checksums that every ZIP archive has, which leave out its headers."""
    try:
        return zipfile.ZipFile(file).testzip() is None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError):
        return False


def _read_archive(path: Path, record: Record) -> mmap.mmap:
    require(path.exists(), f"its weights are external, and {path} is missing; copy both files")
    refuse_lfs_pointer(path)
    with accessing(path, "read"), path.open("rb") as file, concerning(path):
        irpa = _copy_of(file)
        check_archive(irpa, record)
    return irpa


def _pages(size: int) -> mmap.mmap:
    """IREE uses weights in place only if they are aligned."""
    require(size, "it is empty; copy it again")
    with within_means():
        try:
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError from error
    with suppress(AttributeError, OSError):  # only Linux has it, and not every kernel
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _in_pages(contents: Contents) -> mmap.mmap:
    copy = _pages(len(contents))
    for chunk in chunks(contents):
        copy.write(chunk)
    return copy


def _copy_of(file: BinaryIO) -> mmap.mmap:
    copy = _pages(file.seek(0, io.SEEK_END))
    file.seek(0)
    if file.readinto(copy) < len(copy):  # type: ignore[attr-defined]
        raise NetkilnError("it changed while it was read")
    return copy
