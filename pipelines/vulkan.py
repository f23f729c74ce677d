"""What legalized IR needs before IREE turns it into SPIR-V."""

from netkiln._mlir import arith, flow, ir, linalg, tensor
from netkiln.dialect import Program

_8_BIT = ("shaderInt8", "storageBuffer8BitAccess")
_FEATURES = {
    "i8": _8_BIT,
    "i16": ("shaderInt16", "storageBuffer16BitAccess"),
    "f16": ("shaderFloat16", "storageBuffer16BitAccess"),
    "i64": ("shaderInt64",),
    "f64": ("shaderFloat64",),
}


def separate_loop_nests(program: Program) -> None:
    """Lets IREE fuse a producer only into a consumer that visits each element once, in parallel.

    Its SPIR-V back end spreads one loop nest of a dispatch over the threads. The others then
    exchange values through shared memory with no barrier, which gives wrong numbers.
    """
    with program.editing():
        for function in program.functions:
            for operation in function.entry_block:
                if isinstance(operation, linalg.GenericOp):
                    _separate_operands(operation)


def _separate_operands(generic: linalg.GenericOp) -> None:
    *input_maps, result_map = (attribute.value for attribute in generic.indexing_maps)
    reduces = not result_map.is_permutation
    for position, (operand, map) in enumerate(zip(generic.inputs, input_maps, strict=True)):
        if (reduces or _repeats(generic, map)) and _is_computed(operand):
            with ir.InsertionPoint(generic), generic.location:
                generic.operands[position] = flow.TensorCloneOp(operand, []).result


def _repeats(generic: linalg.GenericOp, map: ir.AffineMap) -> bool:
    visited = {ir.AffineDimExpr(subscript).position for subscript in map.results}
    return any(n > 1 and loop not in visited for loop, n in enumerate(generic.result.type.shape))


def _is_computed(value: ir.Value) -> bool:
    while isinstance(value.owner, tensor.CollapseShapeOp | tensor.ExpandShapeOp):
        value = value.owner.operands[0]
    stored = ir.Block | arith.ConstantOp | tensor.EmptyOp | flow.TensorCloneOp
    return not isinstance(value.owner, stored)


def required_features(program: Program) -> tuple[str, ...]:
    """The optional features of a device that the element types call for."""
    features: set[str] = set()

    def visit(operation: ir.Operation) -> ir.WalkResult:
        for value in (*operation.operands, *operation.results):
            is_tensor = isinstance(value.type, ir.ShapedType)
            element = str(value.type.element_type if is_tensor else value.type)
            features.update(_8_BIT if is_tensor and element == "i1" else _FEATURES.get(element, ()))
        return ir.WalkResult.ADVANCE

    program.module.operation.walk(visit)
    return tuple(sorted(features))
