"""Names and signedness leave a function's signature."""

from netkiln.dialect.bindings import builtin, func, ir
from netkiln.dialect.program import NAME_ATTRIBUTES, update_function_type
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import terminator_of
from netkiln.pipelines.legalize.lowering import cast_to, signless_type


def lower_signature(function: func.FuncOp) -> None:
    for name in filter(function.attributes.__contains__, NAME_ATTRIBUTES):
        del function.attributes[name]
    block = function.entry_block
    for argument in block.arguments:
        declared, wanted = argument.type, signless_type(spec_of(argument.type))
        if declared != wanted:
            argument.set_type(wanted)
            with ir.InsertionPoint.at_block_begin(block):
                cast = builtin.unrealized_conversion_cast([declared], [argument])
            argument.replace_all_uses_except(cast, cast.owner.operation)
    terminator = terminator_of(block)
    with ir.InsertionPoint(terminator):
        for position, result in enumerate(terminator.operands):
            terminator.operands[position] = cast_to(result, signless_type(spec_of(result.type)))
    update_function_type(function)
