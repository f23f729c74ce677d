"""Checks parsed IR against the op classes. The builder checks what it emits by itself."""

from netkiln.dialect import ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.builder import Builder
from netkiln.dialect.locations import source_node
from netkiln.dialect.program import Program
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import SYMBOL, YIELD
from netkiln.support import NetkilnError, concerning, require


def verify(program: Program) -> None:
    try:
        program.module.operation.verify()
    except ir.MLIRError as error:
        raise NetkilnError(str(error)) from error
    with program.editing() as builder:
        for function in program.functions:
            _verify_block(builder, function.entry_block, is_outermost=True)


def _verify_block(builder: Builder, block: ir.Block, *, is_outermost: bool = False) -> None:
    for operation in block if is_outermost else list(block)[:-1]:
        if (name := operation.operation.name).startswith("kiln.") and name != SYMBOL:
            with concerning(f"{source_node(operation)}: {name}"):
                keeps_state = name in (ops.State.mnemonic, ops.Update.mnemonic)
                require(is_outermost or not keeps_state, "it cannot be in a region")
                _verify_operation(builder, operation)


def _verify_operation(builder: Builder, operation: ir.OpView) -> None:
    for region in operation.regions:
        endings = [last.operation.name for block in region for last in list(block)[-1:]]
        require(endings == [YIELD], f"a region must be one block that ends in {YIELD}")
        _verify_block(builder, region.blocks[0])
    op = builder.read(operation)
    if op is None:
        raise NetkilnError("the dialect has no such op")
    expected, declared = op.infer_all(), [spec_of(result.type) for result in operation.results]
    shown = (" and ".join(map(str, specs)) or "nothing" for specs in (expected, declared))
    require(
        declared == expected and (expected or not op.regions),
        "the result is {}, not {}".format(*shown),
    )
