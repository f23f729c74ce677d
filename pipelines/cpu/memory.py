"""How a kernel reaches its tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from netkiln.dialect.bindings import arith, ir, memref, stream, vector
from netkiln.dialect.strides import Strided
from netkiln.dialect.types import element_type, static_sizes
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.register import (
    BOOL,
    Index,
    Register,
    dynamic_sizes,
    index,
    signless,
    where,
)
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.emit.symbols import entry_block
from netkiln.support import DType, Shape, TensorSpec, is_fixed, maximum, minimum
from netkiln.support.sizes import most

SCRATCH_BYTES = 120 * 1024  # for kernels that do not size their blocks by the cache
CACHE_LINE = 64
_REGISTER_FILE_BYTES = 2048
_SHARED = "kiln.shared"


@dataclass(frozen=True)
class Buffer:
    """`buffer[i, j]` points at an element; omitted indices are 0."""

    start: Pointer
    shape: Shape
    strides: Shape

    @staticmethod
    def bound(binding: ir.Value, storage: TensorSpec, layout: Strided) -> Buffer:
        flat = ir.MemRefType.get(
            static_sizes([storage.size]), element_type(signless(storage.dtype))
        )
        memory = stream.binding_subspan(
            flat, binding, index(0).handle, dynamic_sizes([storage.size])
        )
        return Buffer(Pointer(memory, storage.dtype, layout.offset), layout.shape, layout.strides)

    @staticmethod
    def scratch(shape: Shape, dtype: DType, *, briefly: bool = False) -> Buffer:
        """The thread's own memory, which stays in its cache.

        Buffers that are needed only `briefly` share theirs, which holds one register file.
        """
        local = ir.Attribute.parse("#iree_codegen.workgroup_local")
        size = _REGISTER_FILE_BYTES // dtype.itemsize if briefly else math.prod(shape)
        assert size >= math.prod(shape)
        flat = ir.MemRefType.get([size], element_type(signless(dtype)), None, local)
        entry = entry_block()
        shared = (op.result for op in entry if _SHARED in op.attributes and op.result.type == flat)
        if not briefly or (memory := next(shared, None)) is None:
            with ir.InsertionPoint.at_block_begin(entry):
                memory = memref.alloc(flat, [], [], alignment=CACHE_LINE)
            if briefly:
                memory.owner.attributes[_SHARED] = ir.UnitAttr.get()
        return Buffer(Pointer(memory, dtype, 0), shape, Strided.dense(shape).strides)

    def __getitem__(self, subscripts: Index | tuple[Index, ...]) -> Pointer:
        given = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        pointer = self.start
        for subscript, stride in zip(given, self.strides, strict=False):
            if stride:
                pointer += subscript * stride
        return pointer

    def within(self, leading: Sequence[Index]) -> Buffer:
        return Buffer(self[*leading], self.shape[len(leading) :], self.strides[len(leading) :])

    def transposed(self) -> Buffer:
        return Buffer(self.start, self.shape[::-1], self.strides[::-1])

    def across(self, second: Index) -> Buffer:
        """What has this index along the second axis."""
        shape, strides = (sizes[:1] + sizes[2:] for sizes in (self.shape, self.strides))
        return Buffer(self[0, second], shape, strides)

    def row(self, number: Index) -> Pointer:
        """Rows are numbered through all axes but the last."""
        return self[*unravel(number, self.shape[:-1])]


@dataclass(frozen=True)
class Pointer:
    memory: ir.Value
    dtype: DType
    offset: Index

    def __add__(self, elements: Index) -> Pointer:
        return replace(self, offset=self.offset + elements)

    def where(self, condition: Register, otherwise: Pointer) -> Pointer:
        """This pointer if the condition holds, or else one that may lie in another buffer."""
        unsized = ir.MemRefType.get(
            [ir.ShapedType.get_dynamic_size()], self.memory.type.element_type
        )
        memories = (memref.cast(unsized, pointer.memory) for pointer in (self, otherwise))
        offset = where(condition, index(self.offset), otherwise.offset)
        return Pointer(arith.select(condition.handle, *memories), self.dtype, offset)

    def element(self) -> Register:
        return Register(memref.load(self.memory, self._position), self.dtype)

    def set_element(self, value: Register) -> None:
        memref.store(value.handle, self.memory, self._position)

    def load(self, lanes: Lanes) -> Register:
        """Unused lanes read as 0, and their memory is not touched."""
        at = self.memory, (self + lanes.offset)._position
        if lanes.used == lanes.width:
            return Register(vector.load(self._vector(lanes.width), *at), self.dtype)
        zeros = Register.constant(0, self.dtype).splat(lanes.width).handle
        if not is_fixed(lanes.used):
            return Register(
                vector.maskedload(zeros.type, *at, lanes.mask.handle, zeros), self.dtype
            )
        used = vector.load(self._vector(lanes.used), *at)
        order = [min(lane, lanes.used) for lane in range(lanes.width)]
        return Register(vector.shuffle(used, zeros, order), self.dtype)

    def store(self, lanes: Lanes, value: Register) -> None:
        at, stored = (self.memory, (self + lanes.offset)._position), value.handle
        if not is_fixed(lanes.used):
            vector.maskedstore(*at, lanes.mask.handle, stored)
            return
        if lanes.used < lanes.width:  # a masked store would take AMD's AVX2 cores 20 cycles
            stored = vector.shuffle(stored, stored, range(lanes.used))
        vector.store(stored, *at)

    def prefetch(self) -> None:
        """Into the second-level cache. It may point past the buffer."""
        memref.prefetch(self.memory, self._position, False, 2, True)

    def _vector(self, length: int) -> ir.Type:
        return ir.VectorType.get([length], self.memory.type.element_type)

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
    def full(width: int) -> Lanes:
        return Lanes(0, width, width)

    @staticmethod
    def covering(channels: int, width: int) -> list[Lanes]:
        starts = range(0, most(channels), width)
        return [Lanes(at, minimum(width, maximum(channels - at, 0)), width) for at in starts]

    def whole(self) -> Lanes:
        """For memory that is padded to full vectors."""
        return replace(self, used=self.width)

    @property
    def mask(self) -> Register:
        bits = ir.VectorType.get([self.width], ir.IntegerType.get_signless(1))
        return Register(vector.create_mask(bits, [index(self.used).handle]), BOOL)

    def used_of(self, value: Register, otherwise: float) -> Register:
        return value if self.used == self.width else where(self.mask, value, otherwise)


def scratch_bytes(entry: ir.Block) -> int:
    """Of all the buffers that `Buffer.scratch` has put in a function."""
    types = (op.result.type for op in entry if isinstance(op, memref.AllocOp))
    bits = (flat.shape[0] * flat.element_type.width for flat in types)
    return sum(ceil_div(count, 8 * CACHE_LINE) * CACHE_LINE for count in bits)


def spread_out(elements: int, dtype: DType) -> int:
    """A pitch of an odd number of lines, so that rows fall into different sets of the cache."""
    line = CACHE_LINE // dtype.itemsize
    return (ceil_div(elements, line) | 1) * line


def vectors(
    channels: int,
    width: int,
    *,
    carrying: list[Register] | None = None,
    sums: list[Register] | None = None,
) -> Iterator[tuple[Index, Lanes]]:
    """Loops over a run of channels. A partial last vector, perhaps empty, gets code of its own."""
    whole, rest = divmod(channels, width)
    for number in summing(whole, sums) if sums else loop(whole, carrying=carrying):
        yield number * width, Lanes.full(width)
    if rest:
        yield whole * width, Lanes(0, rest, width)
