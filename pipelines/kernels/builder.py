"""Calls kernels from a function on tensors."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from netkiln._mlir import flow, ir
from netkiln._notes import KernelNote
from netkiln._specs import Shape, TensorSpec
from netkiln.dialect import Builder, Program, Value
from netkiln.pipelines.kernels.kernel import Binding, BoundTail, Executable, Kernel
from netkiln.pipelines.kernels.strides import Strided, View, views_of
from netkiln.pipelines.kernels.tail import Tail
from netkiln.pipelines.legalize.hoisting import AT_LOAD
from netkiln.pipelines.legalize.lowering import signless_type, unwrap, wrap
from netkiln.pipelines.targets import VectorUnit

T = TypeVar("T")


class Afterwork(NamedTuple):
    """A tail, with the tensors that it reads and the shape that it works on."""

    tail: Tail
    operands: Sequence[Value]
    shape: Shape


@dataclass(frozen=True)
class Destination:
    """What becomes of a kernel's results: a tail, and then a place in a tensor."""

    storage: TensorSpec
    layout: Strided
    partly_written: Value | None = None  # the storage, if it exists already
    tail: Tail = field(default_factory=Tail)
    tail_operands: Sequence[Value] = ()
    at_load: bool = False  # for a kernel whose operands are all constants

    @classmethod
    def new(cls, spec: TensorSpec, *, at_load: bool = False) -> Self:
        return cls(spec, Strided.dense(spec.shape), at_load=at_load)


class KernelBuilder(Builder):
    def __init__(
        self, program: Program, vectors: VectorUnit, architecture: str, *, winograd: bool
    ) -> None:
        super().__init__(program.weights)
        self.vectors, self.allows_winograd = vectors, winograd
        self.nodes: list[str] = []  # of the model, for which the next dispatches work
        self.notes: dict[str, KernelNote] = {}
        self._module, self._architecture = program.module, architecture
        self._symbols: dict[Executable, str] = {}
        self._successors: dict[ir.Value, Value] = {}
        self._choices: dict[Hashable, Any] = {}

    def view(self, value: Value, shape: Shape | None = None, *, by_element: bool = False) -> View:
        """The value under a shape, with as few ops left to run before it as can be."""
        for storage, layout in views_of(value):
            shaped = layout.reshaped(shape or value.shape or (1,))
            if shaped and (by_element or shaped.is_vectorizable):
                return View(storage, shaped)
        raise AssertionError("a dense tensor takes any shape")

    def once_per_node(self, key: Hashable, choose: Callable[[], T]) -> T:
        """A node's weights are packed alike in every entry point, so that they are stored once."""
        if not isinstance(ir.Location.current, ir.NameLoc):
            return choose()
        if (key := (str(ir.Location.current), key)) not in self._choices:
            self._choices[key] = choose()
        chosen: T = self._choices[key]
        return chosen

    def dispatch(
        self,
        kernel: Kernel,
        destination: Destination,
        multiply_adds: int = 0,
        inner: Afterwork | None = None,
        /,
        **operands: View | Value | None,
    ) -> Value:
        """Returns the destination's storage. A kernel of two layers has an `inner` tail too."""
        named = {
            name: operand if isinstance(operand, View) else View.whole(operand)
            for name, operand in operands.items()
            if operand is not None
        }
        last = Afterwork(destination.tail, destination.tail_operands, destination.layout.shape)
        tails = {"inner": inner, "output": last} if inner else {"output": last}
        read = {name: [self._rows_of(x, t.shape) for x in t.operands] for name, t in tails.items()}
        executable = Executable(
            kernel,
            tuple((name, _binding(view)) for name, view in named.items()),
            tuple((n, BoundTail(t.tail, tuple(map(_binding, read[n])))) for n, t in tails.items()),
            (destination.storage, destination.layout.with_few_axes()),
            multiply_adds,
        )
        views = itertools.chain(named.values(), *read.values())
        arguments = [self._latest(view.storage) for view in views]
        return self._call(self._symbol_of(executable), arguments, destination)

    def _rows_of(self, operand: Value, shape: Shape) -> View:
        storage, layout = self.view(operand, operand.shape or (1,) * len(shape))
        return View(storage, layout.broadcast(shape).with_few_axes())

    def _latest(self, storage: Value) -> Value:
        """IREE would copy a tensor that is read after it has been written further."""
        while storage.handle in self._successors:
            storage = self._successors[storage.handle]
        return storage

    def _symbol_of(self, executable: Executable) -> str:
        if executable not in self._symbols:
            symbol = self._symbols[executable] = f"{executable.kernel.name}_{len(self._symbols)}"
            self.notes[symbol] = KernelNote([], executable.multiply_adds, executable.bytes_touched)
            with ir.InsertionPoint.at_block_begin(self._module.body):
                executable.define(symbol, self._architecture)
        nodes = self.notes[self._symbols[executable]].nodes
        nodes[:] = dict.fromkeys([*nodes, *self.nodes])
        return self._symbols[executable]

    def _call(self, symbol: str, arguments: list[Value], destination: Destination) -> Value:
        earlier = destination.partly_written
        handles = [unwrap(x) for x in (arguments if earlier is None else [*arguments, earlier])]
        tied = ir.IntegerAttr.get(ir.IndexType.get(), -1 if earlier is None else len(arguments))
        call = flow.DispatchOp(
            [signless_type(destination.storage)],
            [],
            ir.ArrayAttr.get([ir.SymbolRefAttr.get([symbol] * 2)]),
            handles,
            [],
            [],
            tied_operands=ir.ArrayAttr.get([tied]),
        )
        if destination.at_load:
            call.attributes[AT_LOAD] = ir.UnitAttr.get()
        result = wrap(self, call.result, destination.storage)
        if earlier is not None:
            self._successors[earlier.handle] = result
        return result


def _binding(view: View) -> Binding:
    return view.storage.spec, view.layout
