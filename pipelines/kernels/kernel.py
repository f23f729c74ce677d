"""What a kernel is, and how it becomes an executable that IREE spreads over threads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from netkiln._mlir import builtin, func, ir, stream
from netkiln._specs import TensorSpec
from netkiln.pipelines.control_flow import loop, when
from netkiln.pipelines.kernels.memory import Buffer, unravel
from netkiln.pipelines.kernels.strides import Strided
from netkiln.pipelines.kernels.tail import Output, Tail
from netkiln.pipelines.scalar import Index, Scalar, index
from netkiln.pipelines.subnormals import stop_flushing

Grid: TypeAlias = tuple[int, ...]
Binding: TypeAlias = tuple[TensorSpec, Strided]

_CLAIMED_AT_ONCE = 8  # by one of IREE's workers. So only every eighth that is launched has work.
_MOST_WORKGROUPS = 48
_LEAST_WORK = 100_000  # of a workgroup, in multiply-adds: a few microseconds
_WORK_PER_BYTE = 2


class Kernel(ABC):
    """A frozen dataclass of compile-time choices."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def jobs(self) -> Grid:
        """The work in small independent parts. A thread takes runs of them, in row-major order."""

    # Emits one job's code. It takes the job's place in the grid, then a buffer by name for each
    # operand, and an `Output` by name for each tail. The last of them is called `output`.
    emit: Callable[..., None]


class BoundTail(NamedTuple):
    tail: Tail
    operands: tuple[Binding, ...]


@dataclass(frozen=True)
class Executable:
    """A kernel with all that its code depends on. Equal ones are emitted once."""

    kernel: Kernel
    operands: tuple[tuple[str, Binding], ...]
    tails: tuple[tuple[str, BoundTail], ...]
    result: Binding
    multiply_adds: int

    @property
    def bindings(self) -> list[Binding]:
        for_tails = (binding for _, tail in self.tails for binding in tail.operands)
        return [*dict(self.operands).values(), *for_tails, self.result]

    @property
    def bytes_touched(self) -> int:
        return sum(spec.dtype.itemsize * layout.elements for spec, layout in self.bindings)

    def define(self, symbol: str, architecture: str) -> None:
        work = self.multiply_adds + _WORK_PER_BYTE * self.bytes_touched
        jobs = math.prod(self.kernel.jobs)
        workgroups = min(ceil_div(work, _LEAST_WORK), jobs, _MOST_WORKGROUPS)
        launched = (workgroups - 1) * _CLAIMED_AT_ONCE + 1
        function = _declare(symbol, len(self.bindings), launched)
        with ir.InsertionPoint(function.add_entry_block()):
            pairs = zip(function.arguments, self.bindings, strict=True)
            *read, result = (Buffer.bound(argument, *binding) for argument, binding in pairs)
            named = {name: read.pop(0) for name, _ in self.operands}
            outputs = {
                name: Output(tail, [read.pop(0) for _ in operands], result.row)
                for name, (tail, operands) in self.tails
            }
            launch = Scalar(stream.DispatchWorkgroupIDOp(0).result)
            with when((launch % _CLAIMED_AT_ONCE).equals(0)):
                resume_flushing = stop_flushing(architecture)
                start, stop = _shrinking_share(launch // _CLAIMED_AT_ONCE, workgroups, jobs)
                for job in loop(stop, start=start):
                    self.kernel.emit(*unravel(job, self.kernel.jobs), **named, **outputs)
                resume_flushing()
            func.return_([])


def _declare(symbol: str, bindings: int, workgroups: int) -> func.FuncOp:
    executable = stream.ExecutableOp(symbol, sym_visibility="private")
    with ir.InsertionPoint(executable.regions[0].blocks.append()):
        export = stream.ExecutableExportOp(symbol, symbol)
        with ir.InsertionPoint(export.regions[0].blocks.append()):
            stream.ReturnOp([index(count).handle for count in (workgroups, 1, 1)])
        with ir.InsertionPoint(builtin.ModuleOp().body):
            function = func.FuncOp(symbol, ([ir.Type.parse("!stream.binding")] * bindings, []))
        stream.ExecutableEndOp()
    return function


def _shrinking_share(part: Index, parts: int, total: int) -> list[Index]:
    """The last parts are the smallest, so that threads finish together and none goes to sleep."""
    lefts = parts - part, parts - 1 - part
    return [total - left * left * total // parts**2 for left in lefts]


def share(part: Index, parts: int, total: int) -> tuple[Index, Index]:
    """The range of one of `parts` nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def pieces(
    total: int, most: int, *, carrying: list[Scalar] | None = None
) -> Iterator[tuple[Index, int]]:
    """Loops over nearly equal pieces, giving each one's start and length."""
    count = ceil_div(total, most)
    length, longer = divmod(total, count)
    for piece in loop(longer, carrying=carrying):
        yield piece * (length + 1), length + 1
    for piece in loop(count, start=longer, carrying=carrying):
        yield piece * length + longer, length
