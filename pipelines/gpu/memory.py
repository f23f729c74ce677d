"""How a thread reaches a tensor: in granules of up to 16 bytes, where those are aligned.

Memory is declared as an array of whole granules, since SPIR-V cannot cast a pointer.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netkiln.dialect.bindings import ir, memref, stream, vector
from netkiln.dialect.strides import Strided
from netkiln.dialect.types import element_type, static_sizes
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.indexing import unravel
from netkiln.pipelines.emit.register import I32, Index, Register, dynamic_sizes, index, signless
from netkiln.pipelines.emit.symbols import entry_block
from netkiln.support import DType, Shape, TensorSpec

LANES = 4  # 32-bit words in the widest load
WORD_BYTES = 4
GRANULE_BYTES = LANES * WORD_BYTES


def lanes_for(channels: int) -> int:
    return LANES if channels % LANES == 0 else 1


@dataclass(frozen=True)
class Buffer:
    """`buffer[i, j]` is an element's offset; omitted indices are 0.

    A run of `count` elements along the last axis must start at a multiple of `count`.
    """

    binding: ir.Value
    storage: TensorSpec
    layout: Strided
    is_aligned: bool  # whether the storage starts on a granule

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def __getitem__(self, subscripts: tuple[Index, ...]) -> Index:
        return self.distance(*subscripts) + self.layout.offset

    def distance(self, *steps: Index) -> Index:
        pairs = zip(steps, self.layout.strides, strict=False)
        return sum(step * stride for step, stride in pairs if stride)

    def in_row(self, row: Index, channel: Index) -> Index:
        """Rows are numbered through all axes but the last."""
        return self[*unravel(row, self.shape[:-1]), channel]

    def load(self, at: Index, count: int = 1) -> list[Register]:
        if self._has_granules(count):
            return read_granule(self._as(self.dtype, count), at // count, self.dtype)
        return [x for n in range(count) for x in self.load(at + n * self.layout.strides[-1])]

    def store(self, at: Index, values: Sequence[Register]) -> None:
        if self._has_granules(count := len(values)):
            write_granule(self._as(self.dtype, count), at // count, values)
        else:
            for n, value in enumerate(values):
                self.store(at + n * self.layout.strides[-1], [value])

    def words(self, at: Index, count: int) -> list[Register]:
        """As `load`, but narrow integers come packed in `count` words."""
        packed = WORD_BYTES // self.dtype.itemsize
        if packed == 1:
            return self.load(at, count)
        if self._has_granules(count * packed):
            return read_granule(self._as(I32, count), at // (count * packed), I32)
        if count > 1:
            step = packed * self.layout.strides[-1]
            return [word for n in range(count) for word in self.words(at + n * step, 1)]
        bits = 8 * self.dtype.itemsize
        parts = (x.convert(I32) & (1 << bits) - 1 for x in self.load(at, packed))
        return [functools.reduce(operator.or_, (x << n * bits for n, x in enumerate(parts)))]

    def _has_granules(self, count: int) -> bool:
        *leading, last = self.layout.strides
        steps = [step for step, size in zip(leading, self.shape, strict=False) if size != 1]
        is_whole = not any(step % count for step in (*steps, self.layout.offset))
        return count == 1 or (self.is_aligned and last == 1 and is_whole)

    def _as(self, dtype: DType, lanes: int) -> ir.Value:
        granules = self.storage.nbytes // (lanes * dtype.itemsize)
        flat = ir.MemRefType.get(static_sizes([granules]), granule_type(dtype, lanes))
        for use in self.binding.uses:
            if use.owner.result.type == flat:
                return use.owner.result
        sizes = dynamic_sizes([granules])
        start = (
            ir.InsertionPoint.after(sizes[0].owner)
            if sizes
            else ir.InsertionPoint.at_block_begin(entry_block())
        )
        with start:
            return stream.binding_subspan(flat, self.binding, index(0).handle, sizes)


def guarded(
    conditions: Sequence[Register | None],
    load: Callable[[], list[Register]],
    otherwise: Sequence[Register],
) -> list[Register]:
    """Loads only if all the conditions hold."""
    values = list(otherwise)
    with when(all_of(*conditions), carrying=values):
        values[:] = load()
    return values


def all_of(*conditions: Register | None) -> Register | None:
    """None stands for a condition that always holds."""
    present = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, present) if present else None


def below(position: Index, extent: int, step: int) -> Register | None:
    """For a position in a range that is rounded up to whole steps."""
    return index(position) < extent if extent % step else None


def clamped(position: Index, extent: int, step: int, run: int = 1) -> Index:
    """Likewise. Past the end, the last run stands in."""
    return index(position).minimum(extent - run) if extent % step else position


def granule_type(dtype: DType, lanes: int) -> ir.Type:
    element = element_type(signless(dtype))
    return element if lanes == 1 else ir.VectorType.get([lanes], element)


def read_granule(memory: ir.Value, at: Index, dtype: DType) -> list[Register]:
    granule = memref.load(memory, [index(at).handle])
    if not isinstance(granule.type, ir.VectorType):
        return [Register(granule, dtype)]
    return [Register(vector.extract(granule, [], [n]), dtype) for n in range(*granule.type.shape)]


def write_granule(memory: ir.Value, at: Index, values: Sequence[Register]) -> None:
    handles, type = [value.handle for value in values], memory.type.element_type
    granule = handles[0] if len(handles) == 1 else vector.from_elements(type, handles)
    memref.store(granule, memory, [index(at).handle])
