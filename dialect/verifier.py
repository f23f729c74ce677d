"""Checks parsed IR against the op classes. The builder checks what it emits by itself."""

from netkiln.dialect.bindings import ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.locations import source_node
from netkiln.dialect.program import Program, is_kiln
from netkiln.dialect.types import spec_of
from netkiln.support import NetkilnError, concerning, require


def verify(program: Program) -> None:
    try:
        program.module.operation.verify()
    except ir.MLIRError as error:
        raise NetkilnError(str(error)) from error
    with program.editing() as builder:
        for function in program.functions:
            for operation in filter(is_kiln, function.entry_block):
                with concerning(f"{source_node(operation)}: {operation.operation.name}"):
                    _verify_operation(builder, operation)


def _verify_operation(builder: Builder, operation: ir.OpView) -> None:
    require(len(operation.results) == 1 and not operation.regions, "expected one result, no region")
    op = builder.read(operation)
    if op is None:
        raise NetkilnError("the dialect has no such op")
    expected, declared = op.infer(), spec_of(operation.result.type)
    require(declared == expected, f"the result is {expected}, not {declared}")
