"""A module of kiln IR together with its weights."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from netkiln.artifact.notes import KernelNote
from netkiln.artifact.signature import COUNT, ENTRY_POINT, Signature, entry_point_name
from netkiln.dialect import ops
from netkiln.dialect.attributes import codec_for
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.types import spec_of, tensor_type
from netkiln.dialect.value import Value
from netkiln.dialect.walking import is_dead, tensor_blocks, terminator_of
from netkiln.support import Array, NetkilnError, TensorSpec, require

_INPUTS, _OUTPUTS, _TRIMMED = NAME_ATTRIBUTES = "kiln.inputs", "kiln.outputs", "kiln.trimmed"
_NAMES = codec_for(tuple[str, ...])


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

    @contextmanager
    def defining(self, inputs: Mapping[str, TensorSpec] = {}) -> Iterator["Definition"]:
        """Adds the entry point, and directs the builder into its body."""
        with self.editing() as builder:
            with ir.InsertionPoint(self.module.body):
                main = func.FuncOp(ENTRY_POINT, ([], []))
            with ir.InsertionPoint(main.add_entry_block()):
                definition = Definition(builder, main)
                for name, spec in inputs.items():
                    definition.add_input(name, spec)
                yield definition
        self.erase_dead_code()

    def cut_at(self, positions: Iterable[int]) -> Self:
        """A copy that returns the results of the entry point's ops at these positions.

        Each is named by its op's position and its own, as in `7.0`.
        """
        copy = self.clone()
        *body, terminator = copy.main.entry_block
        with copy.editing():
            results = {f"{at}.{x.result_number}": x for at in positions for x in body[at].results}
            terminator.erase()
            with ir.InsertionPoint(copy.main.entry_block):
                func.return_(list(results.values()))
            update_function_type(copy.main)
            copy.main.attributes[_OUTPUTS] = _NAMES.encode(results)
            copy.main.attributes[_TRIMMED] = _NAMES.encode(())
        copy.erase_dead_code()
        return copy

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
        argument = self._main.entry_block.add_argument(tensor_type(spec), ir.Location.unknown())
        self.inputs[name] = Value(argument, self.builder)
        return self.inputs[name]

    def finish(
        self,
        outputs: Mapping[str, Value],
        counts: Mapping[str, Value] = {},
        updates: Iterable[Value] = (),
    ) -> None:
        """`counts` says how many rows are valid, for the outputs whose length depends on values."""
        lengths = [self.builder.cast(count, COUNT.dtype) for count in counts.values()]
        func.return_([value.handle for value in (*outputs.values(), *lengths, *updates)])
        update_function_type(self._main)
        self._main.attributes[_INPUTS] = _NAMES.encode(self.inputs)
        self._main.attributes[_OUTPUTS] = _NAMES.encode(outputs)
        if counts:
            self._main.attributes[_TRIMMED] = _NAMES.encode(counts)


def signature_of(function: func.FuncOp) -> Signature:
    def names(key: str) -> tuple[str, ...]:
        return tuple(_NAMES.decode(function.attributes[key])) if key in function.attributes else ()

    return Signature(
        dict(zip(names(_INPUTS), map(spec_of, function.type.inputs), strict=True)),
        dict(zip(names(_OUTPUTS), map(spec_of, function.type.results), strict=False)),
        names(_TRIMMED),
    )


def update_function_type(function: func.FuncOp) -> None:
    """Makes it agree with the body's arguments and results."""
    block, results = function.entry_block, terminator_of(function.entry_block).operands
    types = ([value.type for value in values] for values in (block.arguments, results))
    function.function_type = ir.TypeAttr.get(ir.FunctionType.get(*types))


def _sweep(parent: ir.OpView) -> Iterator[str]:
    """Erases the dead ops within an operation, and gives the names of the weights that stay."""
    for operation in reversed([op for block in tensor_blocks(parent) for op in block]):
        if is_dead(operation):
            operation.erase()
        elif operation.operation.name == ops.Weight.mnemonic:
            yield operation.attributes["name"].value
        elif len(operation.regions):
            yield from _sweep(operation)
