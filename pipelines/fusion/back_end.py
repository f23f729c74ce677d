"""What every back end does: calling its kernels from a function on tensors."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from netkiln.artifact.notes import KernelNote
from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.bindings import flow, func, ir
from netkiln.dialect.strides import Strided
from netkiln.pipelines.emit.epilogue import Epilogue, Formula
from netkiln.pipelines.emit.kernel import Binding, BoundEpilogue, Executable, Kernel
from netkiln.pipelines.emit.register import dynamic_sizes, index
from netkiln.pipelines.emit.views import View, views_of
from netkiln.pipelines.fusion.selection import Selection
from netkiln.pipelines.legalize.hoisting import AT_LOAD
from netkiln.pipelines.legalize.lowering import signless_type, unwrap, wrap
from netkiln.support import DType, Shape, TensorSpec, is_fixed, possibly
from netkiln.support.sizes import symbol


@dataclass(frozen=True)
class Destination:
    """What becomes of a kernel's results: an epilogue, and then a place in a tensor."""

    storage: TensorSpec
    layout: Strided
    partly_written: Value | None = None  # the storage, if it exists already
    epilogue: Epilogue = field(default_factory=Epilogue)
    epilogue_operands: Sequence[Value] = ()
    at_load: bool = False  # for a kernel whose operands are all constants

    @classmethod
    def new(cls, spec: TensorSpec, *, at_load: bool = False) -> Self:
        return cls(spec, Strided.dense(spec.shape), at_load=at_load)

    def after_adding(self, addend: Value) -> Self:
        epilogue = self.epilogue.after_adding(len(self.epilogue_operands))
        return replace(self, epilogue=epilogue, epilogue_operands=(*self.epilogue_operands, addend))


STORED_DTYPES = frozenset(map(np.dtype, ("float32", "int32", "int16", "int8", "uint8")))


class BackEnd(Builder, ABC):
    """A subclass brings its kernels, and the way in which they become executables."""

    selection: ClassVar[Selection]
    stored_dtypes: ClassVar[frozenset[DType]] = STORED_DTYPES  # that its kernels read and write
    writes_at_any_offset: ClassVar[bool] = False  # with the same code, whatever the alignment

    def __init__(self, program: Program) -> None:
        super().__init__(program.weights)
        self.nodes: list[str] = []  # of the model, for which the next dispatches work
        self._program = program
        self._symbols: dict[Executable, str] = {}
        # By matrix: how to read some of its columns from the packed copy that a product has.
        self.packings: dict[ir.Value, Callable[[Value], Value]] = {}
        self._successors: dict[ir.Value, Value] = {}

    @abstractmethod
    def formula_of(self, op: ops.Elementwise) -> Formula:
        """As an epilogue computes it."""

    @abstractmethod
    def define(self, executable: Executable, symbol: str) -> None: ...

    def has_kernel(self, op: Op) -> bool:
        return self.selection.call_for(self, op) is not None

    def runs_whole(self, operation: ir.OpView) -> bool:
        """Whether it is a loop that is one kernel."""
        op = self.read(operation) if operation.name == ops.Loop.mnemonic else None
        return self.selection.call_for_loop(self, op) is not None

    def with_epilogue(
        self, place: Destination, end: Value, anchor: Value | None, fused: Container[ir.Value]
    ) -> Destination:
        """`place`, reached through the `fused` values that lead from `anchor` to `end`."""
        epilogue, operands = Epilogue.leading_to(end, anchor, fused, self.formula_of)
        return replace(place, epilogue=epilogue, epilogue_operands=operands)

    def copy(self, value: Value, place: Destination) -> Value:
        if self.selection.call_copy:
            return self.selection.call_copy(self, self.view(value, by_element=True), place)
        return self.selection.call_map(self, self.with_epilogue(place, value, None, fused=()))

    def view(self, value: Value, shape: Shape | None = None, *, by_element: bool = False) -> View:
        """The value under a shape, with as few ops left to run before it as can be."""
        for storage, layout in views_of(value):
            shaped = layout.reshaped(shape or value.shape or (1,))
            if shaped and (by_element or shaped.is_vectorizable):
                return View(storage, shaped)
        raise AssertionError("a dense tensor takes any shape")

    def attention_views(self, op: ops.Attention) -> dict[str, View]:
        """Its operands where they lie, with the mask in the scores' shape."""
        views = {name: self.view(value, by_element=True) for name, value in op.operands.items()}
        if mask := views.get("mask"):
            scores = *op.query.shape[:-1], op.keys.shape[-1]
            views["mask"] = View(mask.storage, mask.layout.broadcast(scores))
        return views

    def dispatch(
        self,
        kernel: Kernel,
        destination: Destination,
        multiply_adds: int = 0,
        inner: Destination | None = None,
        /,
        **operands: View | Value | None,
    ) -> Value:
        """Returns the destination's storage. That of `inner`, between two anchors, never exists."""
        named = {
            name: operand if isinstance(operand, View) else View.whole(operand)
            for name, operand in operands.items()
            if operand is not None
        }
        outputs = {"inner": inner, "output": destination} if inner else {"output": destination}
        read = {
            name: [self._rows_of(x, output.layout.shape) for x in output.epilogue_operands]
            for name, output in outputs.items()
        }
        executable = Executable(
            kernel,
            tuple((name, _binding(view)) for name, view in named.items()),
            tuple(
                (n, BoundEpilogue(t.epilogue, tuple(map(_binding, read[n]))))
                for n, t in outputs.items()
            ),
            (destination.storage, destination.layout.with_few_axes()),
            multiply_adds,
        )
        views = itertools.chain(named.values(), *read.values())
        arguments = [self._latest(view.storage) for view in views]
        return self._call(executable, arguments, destination)

    def _rows_of(self, operand: Value, shape: Shape) -> View:
        storage, layout = self.view(operand, operand.shape or (1,) * len(shape))
        return View(storage, layout.broadcast(shape).with_few_axes())

    def _latest(self, storage: Value) -> Value:
        """IREE would copy a tensor that is read after it has been written further."""
        while (later := self._successors.get(storage.handle)) is not None and _precedes(later):
            storage = later
        return storage

    def _symbol_of(self, executable: Executable) -> str:
        notes = self._program.kernels
        if executable not in self._symbols:
            name = self._symbols[executable] = f"{executable.kernel.name}_{len(self._symbols)}"
            counts = executable.multiply_adds, executable.bytes_touched
            notes[name] = KernelNote([], *(n if is_fixed(n) else 0 for n in counts))
            with ir.InsertionPoint.at_block_begin(self._program.module.body):
                self.define(executable, name)
        nodes = notes[self._symbols[executable]].nodes
        nodes[:] = dict.fromkeys([*nodes, *self.nodes])
        return self._symbols[executable]

    def _call(
        self, executable: Executable, arguments: list[Value], destination: Destination
    ) -> Value:
        given: dict[str, int] = {}
        if self.writes_at_any_offset and possibly(destination.layout.offset != 0):
            executable, given = executable.placed_by_caller()
        executable, measures = executable.with_plain_measures()
        given |= measures
        earlier, name = destination.partly_written, self._symbol_of(executable)
        sizes = [index(given.get(each, symbol(each))).handle for each in executable.symbols]
        tied = [] if earlier is None else [earlier]
        position = len(arguments) + len(sizes) if tied else -1
        call = flow.DispatchOp(
            [signless_type(destination.storage)],
            sizes,
            ir.ArrayAttr.get([ir.SymbolRefAttr.get([name] * 2)]),
            [*map(unwrap, arguments), *sizes, *map(unwrap, tied)],
            dynamic_sizes(size for x in (*arguments, *tied) for size in x.shape),
            dynamic_sizes(destination.storage.shape),
            tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), position)]),
        )
        if destination.at_load:
            call.attributes[AT_LOAD] = ir.UnitAttr.get()
        result = wrap(self, call.result, destination.storage)
        if earlier is not None:
            self._successors[earlier.handle] = result
        return result


def _binding(view: View) -> Binding:
    return view.storage.spec, view.layout


def _precedes(value: Value) -> bool:
    """Whether it is computed before the insertion point."""
    writer, place = value.handle.owner.operation, ir.InsertionPoint.current.ref_operation
    while place.operation.block != writer.block:
        if isinstance(place := place.parent.opview, func.FuncOp):
            return False
    return bool(writer.is_before_in_block(place))
