"""Reads a `.pt2` archive: its program, and the tensors that it stores. Nothing is unpickled."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from netkiln.importers.export.graph import TensorType
from netkiln.importers.export.parser import dtype_of, parse, tensor_type
from netkiln.importers.export.trees import from_json
from netkiln.importers.state_dict import is_exported
from netkiln.support import Array, NetkilnError, quoted, require
from netkiln.support.arrays import check_unpacked_size
from netkiln.support.files import accessing, refuse_lfs_pointer
from netkiln.support.limits import check_tensor

FILES = "a .pt2 archive"

_SAVE_AGAIN = "load it with torch.export.load in a current PyTorch, and save it again"
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError


def recognizes(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".pt2" or is_exported(path))


@contextmanager
def opened(path: Path, contents: bytes | None) -> Iterator[zipfile.ZipFile]:
    if contents is None:
        refuse_lfs_pointer(path)
    with accessing(path, "read"):
        try:
            members = zipfile.ZipFile(path if contents is None else io.BytesIO(contents))
        except _DAMAGE as error:
            raise NetkilnError(f"{path} is cut short, or is no .pt2 archive: {error}") from error
        with members:
            yield members


class Archive:
    def __init__(self, members: zipfile.ZipFile) -> None:
        check_unpacked_size(members)
        self._members, self._root = members, _root_of(members.namelist())
        self._storage = cache(self._read)
        self._arrays: dict[str, Array] = {}
        require(
            self._read("byteorder").strip() == b"little", "it was saved on a big-endian machine"
        )
        name = self._program_name()
        self.program = parse(self._json(f"models/{name}.json"))
        self._entries = self._config("weights", name) | self._config("constants", name)

    def tensor(self, key: str) -> Array:
        """Tied weights are one array."""
        match self._entries.get(key):
            case _, {"use_pickle": True}:
                raise NetkilnError(
                    f"{key!r} is a tensor subclass or another object, and unpickling it could run "
                    "code; replace it by plain tensors before exporting"
                )
            case folder, {"path_name": str(member), "tensor_meta": meta}:
                type, path = tensor_type(meta), f"data/{folder}/{member}"
                if (identity := f"{path} {type}") not in self._arrays:
                    self._arrays[identity] = _view(self._storage(path), type)
                return self._arrays[identity]
        raise NetkilnError(f"the archive lacks {key!r}")

    def _program_name(self) -> str:
        paths = map(PurePosixPath, self._members.namelist())
        folder = PurePosixPath(self._root, "models")
        names = [path.stem for path in paths if path.parent == folder and path.suffix == ".json"]
        require(names, "it has no graph, as a package of AOTInductor; use torch.export.save")
        is_clear = "model" in names or len(names) == 1
        require(is_clear, f"it has the programs {quoted(names)}; save one with torch.export.save")
        return "model" if "model" in names else names[0]

    def _config(self, folder: str, name: str) -> dict[str, tuple[str, Any]]:
        is_pickled = f"{self._root}data/{folder}/{name}.pt" in self._members.namelist()
        require(not is_pickled, f"its {folder} are pickled, as PyTorch once did; {_SAVE_AGAIN}")
        match self._json(f"data/{folder}/{name}_{folder}_config.json"):
            case {"config": dict(entries)}:
                return {key: (folder, entry) for key, entry in entries.items()}
        raise NetkilnError(f"its list of {folder} is malformed")

    def _json(self, name: str) -> Any:
        try:
            return from_json(self._read(name))
        except ValueError as error:
            raise NetkilnError(f"its {name!r} is not valid JSON: {error}") from error

    def _read(self, name: str) -> bytes:
        try:
            return self._members.read(self._root + name)
        except KeyError:
            raise NetkilnError(f"the archive lacks {name!r}") from None
        except _DAMAGE as error:
            raise NetkilnError(f"it is damaged: {error}") from error


def _root_of(names: list[str]) -> str:
    """The folder that holds everything has the name under which the file was first saved."""
    is_old = "serialized_exported_program.json" in names
    require(not is_old, f"it is from PyTorch 2.7 or earlier; {_SAVE_AGAIN}")
    marks = [name for name in names if PurePosixPath(name).name == "archive_format"]
    require(marks, "it is no archive of torch.export.save")
    return min(marks, key=len).removesuffix("archive_format")


def _view(storage: bytes, type: TensorType) -> Array:
    numbers = [n for n in (type.offset, *type.sizes, *type.strides) if isinstance(n, int)]
    rank, dtype = len(type.sizes), dtype_of(type.element)
    require(len(numbers) == 1 + 2 * rank and min(numbers) >= 0, "its sizes are malformed")
    check_tensor(shape := numbers[1 : 1 + rank])
    if 0 in shape:
        return np.zeros(shape, dtype)
    require(storage, "it has no contents, as happens to tensors on the meta device")
    offset, *strides = (n * dtype.itemsize for n in (numbers[0], *numbers[1 + rank :]))
    end = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    require(end + dtype.itemsize <= len(storage), "it reaches beyond its storage")
    return np.ndarray(shape, dtype, storage, offset, strides)
