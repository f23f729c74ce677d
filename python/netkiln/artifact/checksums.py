"""The CRC-32 that a `.vmfb` ends with. It is the comment of the ZIP archive that the file is."""

import mmap
import zlib
from typing import TypeAlias

Contents: TypeAlias = bytes | mmap.mmap

_LABEL = b"crc32="
_COMMENT_BYTES = len(_LABEL) + 8


def sealed(vmfb: bytes) -> bytes:
    """An archive without a comment ends with that comment's length."""
    body, length = memoryview(vmfb)[:-2], _COMMENT_BYTES.to_bytes(2, "little")
    return b"".join([body, length, _comment(zlib.crc32(length, zlib.crc32(body)))])


def is_sealed(vmfb: Contents) -> bool:
    return vmfb[-_COMMENT_BYTES:].startswith(_LABEL)


def matches_seal(vmfb: Contents) -> bool:
    return vmfb[-_COMMENT_BYTES:] == _comment(zlib.crc32(memoryview(vmfb)[:-_COMMENT_BYTES]))


def _comment(checksum: int) -> bytes:
    return b"%s%08x" % (_LABEL, checksum)
