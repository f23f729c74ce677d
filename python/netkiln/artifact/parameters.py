"""External weights, as an IREE parameter archive.

A weight's key is a digest of its contents. So equal weights are stored once, and not even a stock
IREE tool can run an artifact with the weights of another.
"""

import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import iree.runtime as rt
import numpy as np

from netkiln.artifact.contents import Contents, contents_of
from netkiln.artifact.record import Record
from netkiln.support import Array, NetkilnError, TensorSpec, require
from netkiln.support.files import accessing

SCOPE = "model"
_DIGITS = 32
_MISMATCH = "it is damaged, or holds the weights of another artifact; copy both files again"


def key_of(weight: Array) -> str:
    return _digest(str(TensorSpec.of(weight)).encode(), np.ascontiguousarray(weight).data)


def fingerprint(keys: Iterable[str]) -> str:
    return _digest("".join(sorted(keys)).encode())


def _digest(*parts: bytes | memoryview) -> str:
    import hashlib  # OpenSSL takes 4 MB, which most sessions can do without

    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:_DIGITS]


def archive_beside(artifact: Path) -> Path:
    return artifact.with_suffix(".irpa")


def archive_of(weights: Mapping[str, Array]) -> Contents:
    """By way of a file, since a packed weight takes no memory until it is laid out."""
    with (
        accessing(tempfile.gettempdir(), "compile in"),
        tempfile.TemporaryDirectory(prefix="netkiln-") as folder,
        Path(folder, "weights").open("w+b") as laid_out,
    ):
        index, handle = rt.ParameterIndex(), rt.FileHandle.wrap_fd(laid_out.fileno())
        for key, weight in weights.items():
            index.add_from_file_handle(key, handle, weight.nbytes, laid_out.tell())
            laid_out.write(np.ascontiguousarray(weight).data)
        laid_out.flush()
        try:
            index.create_archive_file(str(path := Path(folder, "weights.irpa")))
        except (RuntimeError, ValueError, IndexError) as error:
            raise OSError(str(error)) from error
        return contents_of(path)


def index_of(irpa: Contents) -> rt.ParameterIndex:
    index = rt.ParameterIndex()
    try:
        index.load_from_file_handle(rt.FileHandle.wrap_memory(irpa), "irpa")
    except (RuntimeError, ValueError, IndexError) as error:
        raise NetkilnError(_MISMATCH) from error
    return index


def check_archive(irpa: Contents, record: Record) -> None:
    """IREE's parser sees no archive whose checksum is wrong."""
    require(record.weights_checksum in (None, zlib.crc32(irpa)), _MISMATCH)
    keys = (key for key, _ in index_of(irpa).items())
    require(fingerprint(keys) == record.external_weights, _MISMATCH)
