"""Several imports of one model, as the entry points of one program."""

from collections.abc import Sequence

from netkiln.artifact.signature import ENTRY_POINT, entry_point_name, listed
from netkiln.dialect import ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.interface import signature_of
from netkiln.dialect.program import Program
from netkiln.dialect.walking import operations
from netkiln.support import Array, TensorSpec, is_fixed, require


def merged(programs: Sequence[Program]) -> Program:
    """The function with the largest inputs comes first, and so decides how weights are packed."""
    if len(programs) == 1:
        return programs[0]
    has_state = any(signature_of(program.main).state for program in programs)
    require(not has_state, "a model with state can have only one shape")
    choices = [signature_of(program.main).inputs for program in programs]
    shapes = [[spec.shape for spec in inputs.values()] for inputs in choices]
    for inputs, own in zip(choices, shapes, strict=True):
        require(inputs.keys() == choices[0].keys(), "each set of inputs must have the same names")
        require(
            all(is_fixed(*shape) for shape in own),
            "with several sets of inputs, no size can be a symbol",
        )
        require(shapes.count(own) == 1, f"the shapes of {listed(inputs)} are given twice")

    whole = Program()
    sizes = [sum(spec.size for spec in inputs.values()) for inputs in choices]
    for number in sorted(range(len(programs)), key=sizes.__getitem__, reverse=True):
        with whole.editing():
            module = ir.Module.parse(programs[number].bytecode())
            function = ir.SymbolTable(module.operation)[ENTRY_POINT]
            ir.SymbolTable.set_symbol_name(function, entry_point_name(number))
            _adopt_weights(whole, programs[number], function)
            whole.module.body.append(function)
    return whole


def _adopt_weights(whole: Program, part: Program, function: func.FuncOp) -> None:
    for operation in operations(function):
        mnemonic = operation.operation.name
        require(mnemonic != ops.State.mnemonic, "a model with state can have only one shape")
        if mnemonic == ops.Weight.mnemonic:
            name = operation.attributes["name"].value
            array = part.weights[name]
            while name in whole.weights and not _identical(whole.weights[name], array):
                name += "'"
            whole.weights.setdefault(name, array)
            operation.attributes["name"] = ir.StringAttr.get(name)


def _identical(lhs: Array, rhs: Array) -> bool:
    return TensorSpec.of(lhs) == TensorSpec.of(rhs) and lhs.tobytes() == rhs.tobytes()
