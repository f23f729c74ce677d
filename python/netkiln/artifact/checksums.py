"""The CRC-32 that a `.vmfb` ends with. It is the comment of the ZIP archive that the file is."""

import io
import zlib
from pathlib import Path

from netkiln.artifact.contents import Contents, contents_of, crc_of

_LABEL = b"crc32="
_COMMENT_BYTES = len(_LABEL) + 8


def seal(vmfb: Path) -> None:
    """An archive without a comment ends with that comment's length."""
    with vmfb.open("r+b", buffering=0) as file:
        file.seek(-2, io.SEEK_END)
        file.write(_COMMENT_BYTES.to_bytes(2, "little"))
        file.write(_comment(crc_of(contents_of(vmfb))))


def is_sealed(vmfb: Contents) -> bool:
    return vmfb[-_COMMENT_BYTES:].startswith(_LABEL)


def matches_seal(vmfb: Contents) -> bool:
    return vmfb[-_COMMENT_BYTES:] == _comment(zlib.crc32(memoryview(vmfb)[:-_COMMENT_BYTES]))


def _comment(checksum: int) -> bytes:
    return b"%s%08x" % (_LABEL, checksum)
