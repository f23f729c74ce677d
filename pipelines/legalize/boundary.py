"""The last of kiln IR to go: constants, and the names and signedness in a signature."""

import numpy as np

from netkiln._errors import NetkilnError
from netkiln._mlir import arith, builtin, func, ir
from netkiln._specs import Array, TensorSpec
from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.program import NAME_ATTRIBUTES
from netkiln.dialect.types import spec_of
from netkiln.pipelines.legalize.lowering import cast_to, signless_type, wrap
from netkiln.pipelines.patterns import Patterns
from netkiln.pipelines.scalar import signless

EMBEDDING: Patterns[Builder] = Patterns()


@EMBEDDING.on(ops.Constant, ops.Weight)
def embed(b: Builder, op: ops.Constant | ops.Weight) -> Value:
    contents = op.value if isinstance(op, ops.Constant) else b.weights.get(op.name)
    if contents is None:
        raise NetkilnError("a kiln.weight has no contents; write it as a kiln.constant")
    spec, attribute = op.infer(), as_attribute(contents, inline=isinstance(op, ops.Constant))
    return wrap(b, arith.constant(signless_type(spec), attribute), spec)


def as_attribute(contents: Array, *, inline: bool = True) -> ir.Attribute:
    """An attribute that is not inline aliases the array instead of copying it."""
    tensor = signless_type(TensorSpec.of(contents))
    array = np.ascontiguousarray(contents).view(signless(contents.dtype))
    if inline or array.dtype == bool:
        return ir.DenseElementsAttr.get(array, type=tensor)
    return ir.DenseResourceElementsAttr.get_from_buffer(array, "weight", tensor)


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
    terminator = block.operations[len(block.operations) - 1]
    with ir.InsertionPoint(terminator):
        for position, result in enumerate(terminator.operands):
            terminator.operands[position] = cast_to(result, signless_type(spec_of(result.type)))
    types = [[value.type for value in values] for values in (block.arguments, terminator.operands)]
    function.function_type = ir.TypeAttr.get(ir.FunctionType.get(*types))
