"""How a kernel reaches its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from netkiln._mlir import arith, ir, memref, stream, vector
from netkiln._specs import DType, Shape, TensorSpec
from netkiln.dialect.types import element_type
from netkiln.pipelines.scalar import Index, Scalar, index, signless, where


class Buffer:
    """A tensor's row-major storage. `buffer[i, j]` points at an element; omitted indices are 0."""

    def __init__(self, binding: ir.Value, spec: TensorSpec) -> None:
        self.shape, self._dtype = spec.shape, spec.dtype
        flat = ir.MemRefType.get([spec.size], element_type(signless(spec.dtype)))
        self._memory = stream.binding_subspan(flat, binding, index(0).handle, [])

    def __getitem__(self, subscripts: Index | tuple[Index, ...]) -> Pointer:
        given = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        padded = (*given, *[0] * (len(self.shape) - len(given)))
        return Pointer(self._memory, self._dtype, ravel(padded, self.shape))

    @property
    def start(self) -> Pointer:
        return Pointer(self._memory, self._dtype, 0)


@dataclass(frozen=True)
class Pointer:
    memory: ir.Value
    dtype: DType
    offset: Index

    def __add__(self, elements: Index) -> Pointer:
        return replace(self, offset=self.offset + elements)

    def where(self, condition: Scalar, otherwise: Pointer) -> Pointer:
        """This pointer if the condition holds, or else one that may lie in another buffer."""
        unsized = ir.MemRefType.get(
            [ir.ShapedType.get_dynamic_size()], self.memory.type.element_type
        )
        memories = (memref.cast(unsized, pointer.memory) for pointer in (self, otherwise))
        offset = where(condition, index(self.offset), otherwise.offset)
        return Pointer(arith.select(condition.handle, *memories), self.dtype, offset)

    def element(self) -> Scalar:
        return Scalar(memref.load(self.memory, self._position), self.dtype)

    def load(self, lanes: Lanes) -> Scalar:
        """Unused lanes read as 0, and their memory is not touched."""
        vector_type = ir.VectorType.get([lanes.width], self.memory.type.element_type)
        at = self.memory, (self + lanes.offset)._position
        if lanes.used == lanes.width:
            return Scalar(vector.load(vector_type, *at), self.dtype)
        zeros = Scalar.constant(0, self.dtype).splat(lanes.width)
        return Scalar(vector.maskedload(vector_type, *at, lanes.mask(), zeros.handle), self.dtype)

    def store(self, lanes: Lanes, value: Scalar) -> None:
        at = self.memory, (self + lanes.offset)._position
        if lanes.used == lanes.width:
            vector.store(value.handle, *at)
        else:
            vector.maskedstore(*at, lanes.mask(), value.handle)

    @property
    def _position(self) -> list[ir.Value]:
        return [index(self.offset).handle]


@dataclass(frozen=True)
class Lanes:
    """One vector register's share of a run of channels."""

    offset: int
    used: int
    width: int

    @staticmethod
    def covering(channels: int, width: int) -> list[Lanes]:
        return [Lanes(at, min(width, channels - at), width) for at in range(0, channels, width)]

    def whole(self) -> Lanes:
        """For memory that is padded to full vectors."""
        return replace(self, used=self.width)

    def mask(self) -> ir.Value:
        mask_type = ir.VectorType.get([self.width], ir.IntegerType.get_signless(1))
        return vector.constant_mask(mask_type, [self.used])


def ravel(subscripts: Sequence[Index], shape: Shape) -> Index:
    offset: Index = 0
    for subscript, size in zip(subscripts, shape, strict=True):
        offset = offset * size + subscript
    return offset


def unravel(offset: Index, shape: Shape) -> list[Index]:
    subscripts: list[Index] = []
    for size in reversed(shape[1:]):
        subscripts.append(0 if size == 1 else offset % size)
        offset //= size
    return [0 if shape[0] == 1 else offset, *reversed(subscripts)]
