"""A model's files, in a folder or a tar archive."""

import io
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from netkiln.support import NetkilnError, concerning, quoted, require
from netkiln.support.errors import advising
from netkiln.support.files import accessing, decode_text, find_file, matching_name, read_bytes
from netkiln.support.limits import MOST_NODES, MOST_UNPACKED_BYTES, check_limit

FILES = "a folder with a graph.nnef, that file, or a .tar or .tgz of the folder"
GRAPH, QUANTIZATION = "graph.nnef", "graph.quant"
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".tar.gz")


def recognizes(path: Path) -> bool:
    if path.is_dir():
        return find_file(path, GRAPH) is not None
    return path.name.lower().endswith((".nnef", *_ARCHIVE_SUFFIXES))


@dataclass(frozen=True)
class Container:
    root: Path  # for messages
    graph: str
    _read: Callable[[str], bytes | None]

    @staticmethod
    def open(path: Path) -> "Container":
        if path.is_dir():
            return _folder(path, GRAPH)
        with accessing(path, "read"):
            is_archive = path.name.lower().endswith(_ARCHIVE_SUFFIXES) or tarfile.is_tarfile(path)
        return _archive(path) if is_archive else _folder(path.parent, path.name)

    def read(self, name: str) -> bytes | None:
        """A file's contents, if it exists. A leading slash means the model's own folder."""
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        inside = ".." not in parts and not PureWindowsPath(*parts).drive and "\0" not in name
        require(inside, f"{name!r} is no file name within the model")
        return self._read("/".join(parts))

    def read_text(self, name: str) -> str | None:
        data = self.read(name)
        return None if data is None else decode_text(data, self.root / name)


def _folder(folder: Path, graph: str) -> Container:
    def read(name: str) -> bytes | None:
        path = find_file(folder, name)
        return None if path is None else read_bytes(path)

    return Container(folder, graph, read)


def _archive(path: Path) -> Container:
    try:
        files = _unpack(read_bytes(path), path)
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise NetkilnError(
            f"{path} is cut short, damaged or no tar archive; if it was downloaded, do that again"
        ) from error
    graphs = [name for name in files if posixpath.basename(name).lower() == GRAPH]
    require(graphs, f"{path} holds no {GRAPH}")
    least_depth = min(name.count("/") for name in graphs)
    outermost = [name for name in graphs if name.count("/") == least_depth]
    require(len(outermost) == 1, f"{path} holds several models, {quoted(outermost)}; unpack one")
    prefix = outermost[0][: -len(GRAPH)]

    def read(name: str) -> bytes | None:
        found = matching_name(prefix + name, files)
        return None if found is None else files[found]

    return Container(path / prefix, GRAPH, read)


def _unpack(data: bytes, path: Path) -> dict[str, bytes]:
    """Nothing touches the disk, so neither a member's name nor a link can reach outside."""
    files, links, size = {}, {}, 0
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for count, member in enumerate(archive):
            size += member.size
            with concerning(path), advising("Unpack it first."):
                check_limit(count, MOST_NODES, "files")
                check_limit(size, MOST_UNPACKED_BYTES, "bytes unpacked")
            name = _normalized(member.name)
            if member.islnk() or member.issym():
                folder = posixpath.dirname(name) if member.issym() else ""
                links[name] = _normalized(posixpath.join(folder, member.linkname))
            elif name.lower().endswith((GRAPH, QUANTIZATION, ".dat")) and (
                file := archive.extractfile(member)
            ):
                files[name] = file.read()
        archive.fileobj.read(tarfile.RECORDSIZE * 1024)  # gzip checks its sum only at the very end
    return files | {name: files[target] for name, target in links.items() if target in files}


def _normalized(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")
