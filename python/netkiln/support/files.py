"""Reading and writing users' files, with errors that name them."""

import io
import json
import os
import unicodedata
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from netkiln.support.errors import NetkilnError, quoted, require

PathLike: TypeAlias = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_HEAD_BYTES = 1 << 16


def as_path(given: object, role: str) -> Path:
    if not isinstance(given, str | bytes | os.PathLike):
        raise NetkilnError(f"{role} must be given as a path, not as a {type(given).__name__}")
    require("\0" not in (text := os.fsdecode(given)), f"{text!r} is not a path")
    return Path(text)


@contextmanager
def accessing(path: PathLike, action: str) -> Iterator[None]:
    try:
        yield
    except IsADirectoryError as error:
        raise NetkilnError(f"cannot {action} {path}: {_is_a_folder(Path(path), action)}") from error
    except OSError as error:
        raise NetkilnError(f"cannot {action} {path}: {error.strerror or error}") from error


def _is_a_folder(folder: Path, action: str) -> str:
    files = sorted(file.name for file in folder.glob("*.*")) if action == "read" else []
    return "it is a folder; name a file in it" + (f", of {quoted(files)}" if files else "")


def find_file(folder: Path, name: str) -> Path | None:
    """Copies and archives change the case of names, and how their accents are encoded."""
    path = folder
    for part in name.split("/"):
        with accessing(path, "list"):
            if not (path / part).exists():
                entries = [entry.name for entry in path.iterdir()] if path.is_dir() else []
                if (found := matching_name(part, entries)) is None:
                    return None
                part = found
        path /= part
    return path if path.is_file() else None


def matching_name(wanted: str, names: Collection[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = sorted(name for name in names if _folded(name) == _folded(wanted))
    require(len(alike) < 2, f"{wanted!r} could be any of {quoted(alike)}; keep one")
    return next(iter(alike), None)


def _folded(name: str) -> str:
    text = name.encode(errors="surrogateescape").decode(errors="replace")  # in an ASCII locale
    return unicodedata.normalize("NFC", text).casefold()


def refuse_lfs_pointer(path: Path) -> None:
    with accessing(path, "read"), path.open("rb") as file:
        _check_head(file.read(len(_LFS_POINTER)), path)


def read_head(path: Path) -> str:
    """Enough of a file to tell its format by, or nothing if it is no file."""
    if not path.is_file():
        return ""
    with accessing(path, "read"), path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")


def read_bytes(path: Path) -> bytes:
    with accessing(path, "read"):
        data = path.read_bytes()
    _check_head(data, path)
    return data


def _check_head(data: bytes, path: Path) -> None:
    require(
        not data.startswith(_LFS_POINTER),
        f"{path} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    )


def decode_text(data: bytes, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise NetkilnError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise NetkilnError(f"{path} is not valid JSON: {error}") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is complete."""
    with accessing(path, "write"):
        destination = Path(path)
        if destination.exists() and not destination.is_file():
            with destination.open("wb") as device:  # a device or a pipe must not be renamed over
                yield device
            return
        destination = destination.resolve()
        draft = destination.with_name(f".netkiln-{uuid.uuid4().hex}")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
