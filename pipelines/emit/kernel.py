"""What a kernel is, and how it becomes an executable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, TypeVar

from netkiln.dialect.attributes import symbolic_sizes, with_sizes
from netkiln.dialect.bindings import builtin, func, ir, stream
from netkiln.dialect.strides import Strided
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.register import Register, index
from netkiln.pipelines.emit.symbols import resolve_symbols, sharing_sizes
from netkiln.support import TensorSpec, sizes

B = TypeVar("B")
Grid: TypeAlias = tuple[int, ...]
Binding: TypeAlias = tuple[TensorSpec, Strided]
_MOST_MEASURED = 4


class Kernel(ABC):
    """A frozen dataclass of compile-time choices."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def jobs(self) -> Grid:
        """The work in small independent parts. They are numbered in row-major order."""

    # Emits one job's code. It takes the job's place in the grid, then a buffer by name for each
    # operand, and an `Output` by name for each epilogue. The last of them is called `output`.
    emit: Callable[..., None]


class BoundEpilogue(NamedTuple):
    epilogue: Epilogue
    operands: tuple[Binding, ...]


@dataclass(frozen=True)
class Executable:
    """A kernel with all that its code depends on. Equal ones are emitted once."""

    kernel: Kernel
    operands: tuple[tuple[str, Binding], ...]
    epilogues: tuple[tuple[str, BoundEpilogue], ...]
    result: Binding
    multiply_adds: int

    @property
    def bindings(self) -> list[Binding]:
        for_epilogues = (binding for _, epilogue in self.epilogues for binding in epilogue.operands)
        return [*dict(self.operands).values(), *for_epilogues, self.result]

    @cached_property
    def symbols(self) -> list[str]:
        return sizes.symbols_in(*symbolic_sizes(self))

    @property
    def bytes_touched(self) -> int:
        return sum(spec.dtype.itemsize * layout.elements for spec, layout in self.bindings)

    def placed_by_caller(self) -> tuple[Self, dict[str, int]]:
        """With a new symbol for the result's offset, and that symbol's value.

        Layers that fill different parts of a concatenation can then share their code.
        """
        (storage, layout), name = self.result, "_".join(["offset", *self.symbols])
        anywhere = replace(layout, offset=sizes.symbol(name))
        return replace(self, result=(storage, anywhere)), {name: layout.offset}

    def with_plain_measures(self) -> tuple[Self, dict[str, int]]:
        """With its measured symbols numbered from 1, and the size that each stands for.

        What a model does for each of its classes can then share its code. A size in many symbols
        gets one to itself, since a dispatch takes only a few numbers.
        """
        names: dict[str, str] = {}  # by the text of the size
        given: dict[str, int] = {}

        def renamed(size: int) -> int:
            name = names.setdefault(str(size), f"{sizes.MEASURED}{len(names) + 1}")
            given[name] = size
            return sizes.symbol(name)

        def plain(size: int) -> int:
            measured = sizes.measured_in(size)
            if len(measured) > _MOST_MEASURED and sizes.least(size) >= 0:
                return renamed(size)
            return sizes.evaluated(size, {name: renamed(sizes.symbol(name)) for name in measured})

        return with_sizes(self, plain) if sizes.measured_in(*symbolic_sizes(self)) else self, given

    @contextmanager
    def defining(self, symbol: str, workgroups: tuple[int, int]) -> Iterator[func.FuncOp]:
        """Declares the executable, and directs what is emitted into its function.

        Before its result's buffer it takes the `symbols`, which are also its workload.
        """
        bindings = [ir.Type.parse("!stream.binding")] * len(self.bindings)
        indices = [ir.IndexType.get()] * len(self.symbols)
        executable = stream.ExecutableOp(symbol, sym_visibility="private")
        with ir.InsertionPoint(executable.regions[0].blocks.append()):
            export = stream.ExecutableExportOp(symbol, symbol)
            with ir.InsertionPoint(counting := export.regions[0].blocks.append(*indices)):
                stream.ReturnOp([index(count).handle for count in (*workgroups, 1)])
            with ir.InsertionPoint(builtin.ModuleOp().body):
                function = func.FuncOp(symbol, ([*bindings[:-1], *indices, bindings[-1]], []))
            stream.ExecutableEndOp()
        with ir.InsertionPoint(body := function.add_entry_block()), sharing_sizes():
            yield function
            func.return_([])
        for block in counting, body:
            values = (argument for argument in block.arguments if argument.type in indices)
            resolve_symbols(block, dict(zip(self.symbols, values, strict=True)))

    def arguments(
        self,
        function: func.FuncOp,
        buffer: Callable[[ir.Value, TensorSpec, Strided], B],
        output: Callable[[Epilogue, Sequence[B], B], object],
    ) -> dict[str, object]:
        """What `Kernel.emit` takes by name, in a back end's own types."""
        buffers = (x for x in function.arguments if not isinstance(x.type, ir.IndexType))
        pairs = zip(buffers, self.bindings, strict=True)
        *read, result = (buffer(argument, *binding) for argument, binding in pairs)
        named: dict[str, object] = {name: read.pop(0) for name, _ in self.operands}
        for name, (epilogue, operands) in self.epilogues:
            named[name] = output(epilogue, [read.pop(0) for _ in operands], result)
        return named


def workgroup_id(axis: int) -> Register:
    return Register(stream.DispatchWorkgroupIDOp(axis).result)
