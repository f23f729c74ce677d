"""What the threads of a workgroup have in common: barriers and shared memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from netkiln.dialect.bindings import gpu, ir, memref
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.kernel import Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, combine
from netkiln.pipelines.emit.symbols import entry_block
from netkiln.pipelines.gpu.memory import LANES, granule_type, read_granule, write_granule
from netkiln.support import DType

WARP = 32  # threads that NVIDIA's GPUs issue together, and the least that a product uses
_RADIX = 16


@dataclass(frozen=True)
class GpuKernel(Kernel):
    """A job is a workgroup, and `emit` gives the code of one of its threads."""

    threads: int
    resident: int = field(default=0, kw_only=True)  # workgroups to a core, if it counts on some
    is_used: int = field(default=1, kw_only=True)  # or a size, which is 0 in runs without it


def thread_id() -> Register:
    return Register(gpu.thread_id(gpu.Dimension.x))


def barrier() -> None:
    gpu.barrier()


@dataclass(frozen=True)
class Shared:
    """Shared memory, addressed in granules of one or four 32-bit words."""

    memory: ir.Value
    word: DType
    start: Index = 0

    @classmethod
    def allocate(cls, granules: int, word: DType, lanes: int = LANES) -> Self:
        space = ir.Attribute.parse("#gpu.address_space<workgroup>")
        flat = ir.MemRefType.get([granules], granule_type(word, lanes), None, space)
        with ir.InsertionPoint.at_block_begin(entry_block()):
            return cls(memref.alloc(flat, [], []), word)

    def __add__(self, granules: Index) -> Self:
        return replace(self, start=self.start + granules)

    def load(self, at: Index) -> list[Register]:
        return read_granule(self.memory, self.start + at, self.word)

    def store(self, at: Index, words: Sequence[Register]) -> None:
        write_granule(self.memory, self.start + at, words)


class Cell(NamedTuple):
    """One of a thread's places in a tile that the workgroup copies."""

    row: Index
    column: Index
    exists: Register | None  # None if it does in every thread

    def store(self, tile: Shared, at: Index, words: Sequence[Register]) -> None:
        with when(self.exists):
            tile.store(at, words)


def cells(rows: int, columns: int, threads: int) -> Iterator[Cell]:
    """Deals out a tile so that neighbouring threads get neighbouring columns."""
    thread = thread_id()
    for first in range(0, rows * columns, threads):
        exists = None if first + threads <= rows * columns else thread < rows * columns - first
        if threads % columns == 0:  # then a thread keeps its column, and what depends on that
            yield Cell(thread // columns + first // columns, thread % columns, exists)
        else:
            yield Cell((thread + first) // columns, (thread + first) % columns, exists)


@dataclass(frozen=True)
class Team:
    """`size` threads, a power of two, whose numbers lie `stride` apart."""

    size: int
    stride: int
    threads: int  # of the workgroup

    @property
    def member(self) -> Register:
        return thread_id() // self.stride % self.size

    def all_reduce(self, kind: str, values: Sequence[Register]) -> list[Register]:
        """Combines each value over the team. All get the same bits, since all take one order."""
        results, thread, stride = list(values), thread_id(), self.stride
        shared = Shared.allocate(len(values) * self.threads, values[0].dtype or F32, lanes=1)
        planes = [shared + number * self.threads for number in range(len(values))]
        while (left := self.size * self.stride // stride) > 1:
            radix = min(left, _RADIX)
            for plane, value in zip(planes, results, strict=True):
                plane.store(thread, [value])
            barrier()
            first = thread - thread // stride % radix * stride
            results[:] = (plane.load(first)[0] for plane in planes)
            for other in loop(radix, start=1, carrying=results):
                for at, plane in enumerate(planes):
                    results[at] = combine(kind, results[at], *plane.load(first + other * stride))
            barrier()
            stride *= radix
        return results
