"""A module of kiln IR together with its weights."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from netkiln.artifact.notes import KernelNote
from netkiln.artifact.signature import ENTRY_POINT, Signature, entry_point_name
from netkiln.dialect import ops
from netkiln.dialect.attributes import with_sizes
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.interface import (
    INPUTS,
    OUTPUTS,
    REQUIREMENTS,
    read_attribute,
    set_outputs,
    signature_of,
    update_function_type,
    write_attribute,
)
from netkiln.dialect.measures import definitions, erase_unused_measures
from netkiln.dialect.scope import Scope
from netkiln.dialect.substitution import substitute
from netkiln.dialect.types import tensor_type
from netkiln.dialect.value import Value
from netkiln.dialect.walking import is_dead, operations, tensor_blocks
from netkiln.support import Array, DType, NetkilnError, TensorSpec, require
from netkiln.support.dtypes import DTYPES
from netkiln.support.sizes import MEASURED, measured_in


class Program:
    """Owns its MLIR context, so that dropping it frees everything a compilation made."""

    def __init__(self, source: str | bytes = "", weights: Mapping[str, Array] = {}) -> None:
        self.context = ir.Context()
        self.context.allow_unregistered_dialects = True
        # MLIR's threads would deadlock on Python callbacks, and hang a child of `fork` at its exit.
        self.context.enable_multithreading(False)
        self.weights = dict(weights)
        self.parameters: dict[str, Array] = {}  # once they are legalized, the weights by their keys
        self.kernels: dict[str, KernelNote] = {}  # by symbol, once they are selected
        try:
            self.module = ir.Module.parse(source, self.context)
        except ir.MLIRError as error:
            raise NetkilnError(str(error)) from error

    def __str__(self) -> str:
        return str(self.module.operation.get_asm(large_resource_limit=0))

    def bytecode(self) -> bytes:
        buffer = io.BytesIO()
        self.module.operation.write_bytecode(buffer)
        return buffer.getvalue()

    def clone(self) -> Self:
        return type(self)(self.bytecode(), self.weights)

    @contextmanager
    def editing(self) -> Iterator[Builder]:
        with self.context, ir.Location.unknown():
            yield Builder(self.weights)

    @property
    def functions(self) -> list[func.FuncOp]:
        return [op for op in self.module.body if isinstance(op, func.FuncOp) and op.body.blocks]

    def function(self, name: str) -> func.FuncOp:
        return ir.SymbolTable(self.module.operation)[name]

    @property
    def main(self) -> func.FuncOp:
        return self.function(ENTRY_POINT)

    @property
    def entry_points(self) -> dict[str, Signature]:
        names = map(entry_point_name, range(len(self.functions)))
        return {name: signature_of(self.function(name)) for name in names}

    @property
    def operand_dtypes(self) -> set[DType]:
        """Of the tensors that its functions read or return."""
        types = {x.type for f in self.functions for op in operations(f) for x in op.operands}
        names = (str(x.element_type) for x in types if isinstance(x, ir.ShapedType))
        return {DTYPES[name] for name in names if name in DTYPES}

    @contextmanager
    def defining(self, inputs: Mapping[str, TensorSpec] = {}) -> Iterator["Definition"]:
        """Adds the entry point, and directs the builder into its body."""
        with self.requiring() as builder:
            with ir.InsertionPoint(self.module.body):
                main = func.FuncOp(ENTRY_POINT, ([], []))
            with ir.InsertionPoint(main.add_entry_block()):
                definition = Definition(builder, main)
                for name, spec in inputs.items():
                    definition.add_input(name, spec)
                yield definition
            self.module.operation.verify()  # a value that left its region would dangle
        self.erase_unused_measures()

    @contextmanager
    def requiring(self, name: str = ENTRY_POINT) -> Iterator[Builder]:
        """As `editing`. What is required of symbols meanwhile, that entry point will check."""
        requirements = Scope()
        for function in (f for f in self.functions if f.sym_name.value == name):
            requirements.definitions.update(definitions(function))
        with self.editing() as builder:
            with requirements.recording():
                yield builder
            if requirements.listed:
                earlier = read_attribute(self.function(name), REQUIREMENTS)
                write_attribute(self.function(name), REQUIREMENTS, (*earlier, *requirements.listed))
            if requirements.equalities:
                _unify(builder, self.function(name), requirements.simplified)

    def cut_at(self, positions: Iterable[int]) -> Self:
        """A copy that returns the results of the entry point's ops at these positions.

        Each is named by its op's position and its own, as in `7.0`.
        """
        copy = self.clone()
        body = list(copy.main.entry_block)
        with copy.editing():
            results = {f"{at}.{x.result_number}": x for at in positions for x in body[at].results}
            set_outputs(copy.main, results)
        copy.erase_unused_measures()
        return copy

    def erase_unused_measures(self) -> None:
        """As `erase_dead_code`, which spares whatever defines a symbol. This takes longer."""
        self.erase_dead_code()
        with self.editing() as builder:
            for function in self.functions:
                erase_unused_measures(builder, function)
        self.erase_dead_code()

    def erase_dead_code(self) -> None:
        """Erases unused kiln ops, which MLIR does not know to be pure, and their weights."""
        live_weights = {name for function in self.functions for name in _sweep(function)}
        for name in self.weights.keys() - live_weights:
            del self.weights[name]


class Definition:
    """The entry point while an importer fills it in."""

    def __init__(self, builder: Builder, main: func.FuncOp) -> None:
        self.builder = builder
        self.inputs: dict[str, Value] = {}
        self._main = main

    def add_input(self, name: str, spec: TensorSpec) -> Value:
        require(name not in self.inputs, f"two inputs have the name {name!r}")
        require(not measured_in(*spec.shape), f"a symbol's name cannot begin with {MEASURED!r}")
        argument = self._main.entry_block.add_argument(tensor_type(spec), ir.Location.unknown())
        self.inputs[name] = Value(argument, self.builder)
        return self.inputs[name]

    def finish(
        self,
        outputs: Mapping[str, Value],
        updates: Iterable[Value] = (),
    ) -> None:
        func.return_([value.handle for value in (*outputs.values(), *updates)])
        update_function_type(self._main)
        write_attribute(self._main, INPUTS, self.inputs)
        write_attribute(self._main, OUTPUTS, outputs)


def _unify(b: Builder, function: func.FuncOp, simplified: Callable[[int], int]) -> None:
    """Writes equal sizes alike, so that patterns see that they are. Inputs keep their symbols."""
    for argument in function.arguments:
        x = Value(argument, b)
        if (shape := with_sizes(x.shape, simplified)) != x.shape:
            with ir.InsertionPoint.at_block_begin(function.entry_block):
                renamed = b.reshape(x, shape).handle
            argument.replace_all_uses_except(renamed, renamed.owner.operation)
    substitute(b, function, simplified)
    update_function_type(function)


def _sweep(parent: ir.OpView) -> Iterator[str]:
    """Erases the dead ops within an operation, and gives the names of the weights that stay."""
    for operation in reversed([op for block in tensor_blocks(parent) for op in block]):
        if is_dead(operation):
            operation.erase()
        elif operation.operation.name == ops.Weight.mnemonic:
            yield operation.attributes["name"].value
        elif len(operation.regions):
            yield from _sweep(operation)
