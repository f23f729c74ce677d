"""What a kernel is, and how it becomes a dispatch that IREE compiles and spreads over threads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from netkiln._mlir import builtin, flow, func, ir, stream, vector
from netkiln._specs import TensorSpec
from netkiln.dialect import Builder, Program, Value
from netkiln.dialect.types import tensor_type
from netkiln.pipelines.control_flow import when
from netkiln.pipelines.kernels.memory import Buffer, Lanes, Pointer, unravel
from netkiln.pipelines.scalar import Index, Scalar, index
from netkiln.pipelines.targets import VectorUnit

Grid: TypeAlias = tuple[int, ...]

# A worker thread claims eight workgroups at a time, which splits a small grid unevenly. There, only
# every eighth workgroup that is launched has work.
_CLAIMED_AT_ONCE = 8
_MANY_WORKGROUPS = 1024


class Kernel(ABC):
    """A frozen dataclass of compile-time choices. Equal kernels are emitted once."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def grid(self) -> Grid:
        """How many workgroups there are. On one thread, the first axis varies fastest."""

    # Emits one workgroup's code. It takes the workgroup's place in the grid, then a buffer by
    # name for each operand and for the `result`.
    emit: Callable[..., None]


class KernelBuilder(Builder):
    """A builder that can also call kernels."""

    def __init__(self, program: Program, vectors: VectorUnit) -> None:
        super().__init__(program.weights)
        self.vectors = vectors
        self.packings: dict[Hashable, ChannelBlocks] = {}
        self._module = program.module
        self._symbols: dict[Hashable, str] = {}

    def dispatch(self, kernel: Kernel, result: TensorSpec, **operands: Value | None) -> Value:
        present = {name: value for name, value in operands.items() if value is not None}
        specs = {name: value.spec for name, value in present.items()} | {"result": result}
        key = kernel, tuple(specs.items())
        if key not in self._symbols:
            self._symbols[key] = f"{kernel.name}_{len(self._symbols)}"
            with ir.InsertionPoint.at_block_begin(self._module.body):
                _define_executable(self._symbols[key], kernel, specs)
        entry_points = ir.ArrayAttr.get([ir.SymbolRefAttr.get([self._symbols[key]] * 2)])
        arguments = [value.handle for value in present.values()]
        call = flow.DispatchOp([tensor_type(result)], [], entry_points, arguments, [], [])
        return Value(call.result, self)


def _define_executable(symbol: str, kernel: Kernel, specs: dict[str, TensorSpec]) -> None:
    workgroups = math.prod(kernel.grid)
    spacing = _CLAIMED_AT_ONCE if workgroups < _MANY_WORKGROUPS else 1
    executable = stream.ExecutableOp(symbol, sym_visibility="private")
    with ir.InsertionPoint(executable.regions[0].blocks.append()):
        export = stream.ExecutableExportOp(symbol, symbol)
        with ir.InsertionPoint(export.regions[0].blocks.append()):
            # One flat axis, because IREE counts along its third in 16 bits.
            stream.ReturnOp([index(count).handle for count in (workgroups * spacing, 1, 1)])
        with ir.InsertionPoint(builtin.ModuleOp().body):
            function = func.FuncOp(symbol, ([ir.Type.parse("!stream.binding")] * len(specs), []))
        stream.ExecutableEndOp()
    with ir.InsertionPoint(function.add_entry_block()):
        buffers = dict(zip(specs, map(Buffer, function.arguments, specs.values()), strict=True))
        launch = Scalar(stream.DispatchWorkgroupIDOp(0).result)
        with when((launch % spacing).equals(0)):
            workgroup = unravel(launch // spacing, kernel.grid[::-1])[::-1]
            kernel.emit(*workgroup, **buffers)
        func.return_([])


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def share(part: Index, parts: int, total: int) -> tuple[Index, Index]:
    """The range of one of `parts` nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts


def fma(lhs: Scalar, rhs: Scalar, addend: Scalar) -> Scalar:
    return lhs.apply(vector.fma, rhs, addend)


@dataclass(frozen=True)
class ChannelBlocks:
    """Cuts channels into blocks of `vectors` registers. The last block may be smaller."""

    channels: int
    vectors: int
    width: int

    @property
    def size(self) -> int:
        return self.vectors * self.width

    @property
    def count(self) -> int:
        return ceil_div(self.channels, self.size)

    def cases(self, block: Index) -> Iterator[list[Lanes]]:
        """Branches on a block's number, so that a smaller last block gets code of its own."""
        whole, rest = divmod(self.channels, self.size)
        if not (whole and rest):
            yield Lanes.covering(rest or self.size, self.width)
            return
        with when(index(block) < whole):
            yield Lanes.covering(self.size, self.width)
        with when(index(block) >= whole):
            yield Lanes.covering(rest, self.width)


@dataclass(frozen=True)
class Epilogue:
    """The fused tail of a product, done while the sums are in registers."""

    result: Buffer
    bias: Buffer | None
    residual: Buffer | None
    clamp: tuple[float, ...]

    def initial_sums(self, channel: Index, lanes: Lanes) -> Scalar:
        if self.bias is None:
            return Scalar.constant(0, self.result.start.dtype).splat(lanes.width)
        return self.bias[channel].load(lanes)

    def store(self, destination: Pointer, lanes: Lanes, sums: Scalar) -> None:
        if self.residual is not None:
            sums += (self.residual.start + destination.offset).load(lanes)
        destination.store(lanes, sums.clamp(*self.clamp))
