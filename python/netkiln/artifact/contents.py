"""The bytes of a file that the compiler has made. A large one stays on the disk."""

import mmap
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

Contents: TypeAlias = bytes | mmap.mmap

_CHUNK_BYTES = 2**26


def contents_of(path: Path) -> Contents:
    """They outlive the file's name."""
    if path.stat().st_size <= _CHUNK_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return path.read_bytes()
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def chunks(contents: Contents) -> Iterator[bytes]:
    """Of what `contents_of` gave, with only one at a time in memory."""
    for start in range(0, len(contents), _CHUNK_BYTES):
        yield contents[start : start + _CHUNK_BYTES]
        if isinstance(contents, mmap.mmap):
            contents.madvise(mmap.MADV_DONTNEED)


def crc_of(contents: Contents) -> int:
    checksum = 0
    for chunk in chunks(contents):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
