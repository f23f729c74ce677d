"""What a Vulkan device must have to run legalized IR."""

from netkiln.artifact.record import LONG_LOOPS
from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, ir, scf, stream, tensor
from netkiln.dialect.walking import children, nested, operations, tensor_blocks

_8_BIT = ("shaderInt8", "storageBuffer8BitAccess")
_FEATURES = {
    "i8": _8_BIT,
    "i16": ("shaderInt16", "storageBuffer16BitAccess"),
    "f16": ("shaderFloat16", "storageBuffer16BitAccess"),
    "i64": ("shaderInt64",),
    "f64": ("shaderFloat64",),
}
_PACKED_DOTS = "spirv.SDot", "spirv.SUDot"
_MOST_SHORT_STEPS = 65_535


def required_features(program: Program) -> tuple[str, ...]:
    features: set[str] = set()
    for operation in nested(program.module.operation):
        for value in (*operation.operands, *operation.results):
            features.update(_features_of(value.type))
        if operation.operation.name in _PACKED_DOTS:
            features.add("shaderIntegerDotProduct")
    kernels = (op for op in program.module.body if isinstance(op, stream.ExecutableOp))
    loop_nests = (op for function in program.functions for op in operations(function))
    dispatches = *kernels, *(op for op in loop_nests if not tensor_blocks(op))
    if any(_steps(dispatch) >= _MOST_SHORT_STEPS for dispatch in dispatches):
        features.add(LONG_LOOPS)
    return tuple(sorted(features))


def _features_of(type: ir.Type) -> tuple[str, ...]:
    if not isinstance(type, ir.ShapedType):
        return _FEATURES.get(str(type), ())
    return _8_BIT if str(type.element_type) == "i1" else _features_of(type.element_type)


def _steps(operation: ir.OpView) -> int:
    """At most how often one thread tests the condition of a loop."""
    inner = sum(map(_steps, children(operation)))
    if not isinstance(operation, scf.ForOp):
        return inner
    # A bound that comes from the inputs delimits rows of what the loop reads.
    tables = (op.tensor for op in nested(operation) if isinstance(op, tensor.ExtractOp))
    rows = int(max((n for table in tables for n in table.type.shape[:1]), default=0))
    return _at_most(operation.upperBound, rows) * (inner + 1) + 1


def _at_most(bound: ir.Value, unknown: int) -> int:
    """It follows the arithmetic by which a blocked sum finds its bounds."""
    match operation := bound.owner:
        case arith.ConstantOp():
            return int(operation.value.value)
        case arith.MinSIOp() if isinstance(operation.rhs.owner, arith.ConstantOp):
            return _at_most(operation.rhs, unknown)
        case arith.DivUIOp() if isinstance(operation.rhs.owner, arith.ConstantOp):
            return unknown // _at_most(operation.rhs, unknown) + 1
    return unknown
