"""Keeps NVIDIA's assembler from converting a float whose bits are meant.

LLVM stores an integer's low bytes straight from its register. If an instruction on floats wrote
that register, `ptxas` takes the store for a conversion, and saturates the float's value.
"""

from netkiln.dialect.bindings import arith, ir, llvm
from netkiln.dialect.walking import nested

_REGISTERS = {16: "h", 32: "f", 64: "d"}  # by a float's width


def reads_float_bits(module: ir.Module) -> bool:
    return any(map(_is_float_to_bits, nested(module.operation)))


def launder_float_bits(module: ir.Module) -> None:
    """Once the dispatches are LLVM's IR, so that this does not stand in the way of vectorizing."""
    for cast in list(filter(_is_float_to_bits, nested(module.operation))):
        if isinstance(cast, llvm.BitcastOp):
            with ir.InsertionPoint(cast), cast.location:
                cast.operands[0] = _laundered(cast.operands[0])


def _is_float_to_bits(operation: ir.OpView) -> bool:
    if not isinstance(operation, arith.BitcastOp | llvm.BitcastOp):
        return False
    source, result = (_element(x.type) for x in (operation.operands[0], operation.result))
    return isinstance(source, ir.FloatType) and isinstance(result, ir.IntegerType)


def _element(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.ShapedType) else type


def _laundered(floats: ir.Value) -> ir.Value:
    """The same bits, from an instruction on integers, which `ptxas` later removes."""
    if not isinstance(floats.type, ir.VectorType):
        width, register = floats.type.width, _REGISTERS[floats.type.width]
        text, constraints = f"or.b{width} $0, $1, 0;", f"={register},{register}"
        return llvm.InlineAsmOp(floats.type, [floats], text, constraints).result
    word = ir.IntegerType.get_signless(32)
    for lane in range(*floats.type.shape):
        at = llvm.mlir_constant(ir.IntegerAttr.get(word, lane))
        floats = llvm.insertelement(floats, _laundered(llvm.extractelement(floats, at)), at)
    return floats
