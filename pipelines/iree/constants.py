"""Puts the weights into the buffers that IREE has laid out for them.

Until then a weight is a resource that has its key for a name, and no contents. A large buffer goes
through IREE as a mark and zeros, and is filled in the finished archive. So no process holds it.
"""

import hashlib
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from netkiln.dialect.bindings import ir
from netkiln.dialect.types import dtype_of, tensor_type
from netkiln.dialect.walking import nested
from netkiln.support import Array, TensorSpec

_LEAST_DEFERRED_BYTES = 2**16  # IREE gives far smaller buffers a member of the archive each
_MARK_BYTES = hashlib.sha256().digest_size
_CRC_OFFSET, _LENGTHS = 14, struct.Struct("<8xHH")  # in a member's header, the second after the CRC


class Constants:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._deferred: dict[bytes, list[Array]] = {}  # by their marks

    def fill_module(self, module: ir.Module) -> None:
        for operation in nested(module.operation, skipping="hal.executable"):
            is_buffer = operation.operation.name == "util.buffer.constant"
            if is_buffer and "dense_resource" in (text := str(operation.attributes["value"])):
                operation.attributes["value"] = self._filled(text)

    def _filled(self, composite: str) -> ir.Attribute:
        # The bindings can open a `#util.composite` only as text.
        listed = composite[composite.index("[") : composite.rindex("]")].rstrip(",\n ") + "]"
        parts = list(map(self._array_of, ir.Attribute.parse(listed)))
        if (size := sum(part.nbytes for part in parts)) < _LEAST_DEFERRED_BYTES:
            contents = np.concatenate([*_bytes_of(parts)])
            return ir.DenseResourceElementsAttr.get_from_buffer(
                contents, "constants", tensor_type(TensorSpec.of(contents))
            )
        self._deferred[mark := hashlib.sha256(composite.encode()).digest()] = parts
        return ir.Attribute.parse(
            f'#util.composite<{size}xi8, [dense<"0x{mark.hex()}"> : vector<{_MARK_BYTES}xi8>, '
            f"#util.byte_pattern<0> : tensor<{size - _MARK_BYTES}xi8>]>"
        )

    def _array_of(self, part: ir.Attribute) -> Array:
        if named := re.match("dense_resource<_([0-9a-f]+)", str(part)):
            return self._weights[named[1]]
        return np.broadcast_to(
            np.asarray(part).view(dtype_of(part.type.element_type)), part.type.shape
        )

    def fill_archive(self, vmfb: zipfile.ZipFile) -> None:
        """It is open for appending, and so writes its directory anew."""
        file, missing = vmfb.fp, set(self._deferred)
        assert file is not None
        for member in vmfb.infolist():
            file.seek(member.header_offset + _CRC_OFFSET + 4)
            start = file.seek(sum(_LENGTHS.unpack(file.read(_LENGTHS.size))), io.SEEK_CUR)
            if (mark := file.read(_MARK_BYTES)) in self._deferred:
                missing.discard(mark)
                file.seek(start)
                member.CRC = 0
                for contents in _bytes_of(self._deferred[mark]):
                    member.CRC = zlib.crc32(contents.data, member.CRC)
                    file.write(contents.data)
                file.seek(member.header_offset + _CRC_OFFSET)
                file.write(member.CRC.to_bytes(4, "little"))
        assert not missing, "IREE has moved a buffer of weights"


def _bytes_of(parts: list[Array]) -> Iterator[Array]:
    return (np.require(part, requirements=["C", "W"]).reshape(-1).view(np.int8) for part in parts)
