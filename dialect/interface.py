"""An entry point's signature, as its type and attributes hold it.

Its arguments are the inputs, and then the tied states. Its results are the outputs, the updates,
and then the tied states' successors.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from netkiln.artifact.signature import Signature, TiedState
from netkiln.dialect.attributes import codec_for
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.types import spec_of, tensor_type
from netkiln.dialect.walking import terminator_of
from netkiln.support import TensorSpec
from netkiln.support.requirements import Requirement

INPUTS, OUTPUTS = "kiln.inputs", "kiln.outputs"
REQUIREMENTS, STATE = "kiln.requirements", "kiln.state"
SIGNATURE_ATTRIBUTES = {
    **dict.fromkeys((INPUTS, OUTPUTS), codec_for(tuple[str, ...])),
    REQUIREMENTS: codec_for(tuple[Requirement, ...]),
    STATE: codec_for(tuple[TiedState, ...]),
}


def read_attribute(function: func.FuncOp, key: str) -> tuple[Any, ...]:
    attributes = function.attributes
    return tuple(SIGNATURE_ATTRIBUTES[key].decode(attributes[key])) if key in attributes else ()


def write_attribute(function: func.FuncOp, key: str, items: Iterable[Any]) -> None:
    function.attributes[key] = SIGNATURE_ATTRIBUTES[key].encode(items)


def signature_of(function: func.FuncOp) -> Signature:
    inputs, outputs, *others = (read_attribute(function, key) for key in SIGNATURE_ATTRIBUTES)
    return Signature(
        dict(zip(inputs, map(spec_of, function.type.inputs), strict=False)),
        dict(zip(outputs, map(spec_of, function.type.results), strict=False)),
        *others,
    )


def add_input(function: func.FuncOp, name: str, spec: TensorSpec) -> ir.Value:
    """The last input. It comes before the tied states."""
    block, names = function.entry_block, read_attribute(function, INPUTS)
    states = range(len(names), len(block.arguments))
    added = block.add_argument(tensor_type(spec), ir.Location.unknown())
    move_arguments_last(block, states)
    write_attribute(function, INPUTS, (*names, name))
    update_function_type(function)
    return added


def retype_argument(argument: ir.Value, spec: TensorSpec, convert: Callable[[], ir.Value]) -> None:
    """`convert` emits what makes the value that its readers had from the argument's new type."""
    readers = [(use.owner, use.operand_number) for use in argument.uses]
    argument.set_type(tensor_type(spec))
    with ir.InsertionPoint.at_block_begin(argument.owner):
        converted = convert()
    for reader, number in readers:
        reader.operands[number] = converted


def move_arguments_last(block: ir.Block, positions: Sequence[int]) -> None:
    for old in [block.arguments[at] for at in positions]:
        old.replace_all_uses_with(block.add_argument(old.type, ir.Location.unknown()))
    for at in sorted(positions, reverse=True):
        block.erase_argument(at)


def state_arguments(function: func.FuncOp) -> list[ir.Value]:
    return _last(function.arguments, len(read_attribute(function, STATE)))


def state_results(function: func.FuncOp) -> list[ir.Value]:
    return _last(terminator_of(function.entry_block).operands, len(read_attribute(function, STATE)))


def set_outputs(function: func.FuncOp, outputs: Mapping[str, ir.Value]) -> None:
    """Its updates and tied states stay."""
    terminator = terminator_of(function.entry_block)
    kept = list(terminator.operands)[len(read_attribute(function, OUTPUTS)) :]
    terminator.erase()
    with ir.InsertionPoint(function.entry_block):
        func.return_([*outputs.values(), *kept])
    update_function_type(function)
    write_attribute(function, OUTPUTS, outputs)


def _last(values: Iterable[ir.Value], count: int) -> list[ir.Value]:
    return list(values)[-count:] if count else []


def update_function_type(function: func.FuncOp) -> None:
    """Makes it agree with the body's arguments and results."""
    block, results = function.entry_block, terminator_of(function.entry_block).operands
    types = ([value.type for value in values] for values in (block.arguments, results))
    function.function_type = ir.TypeAttr.get(ir.FunctionType.get(*types))
