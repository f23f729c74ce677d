"""What a Vulkan device must have to run legalized IR."""

from collections.abc import Iterator

from netkiln.artifact.record import LONG_LOOPS, MOST_SHORT_STEPS
from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, ir, scf, stream, tensor
from netkiln.dialect.walking import children, nested, operations, tensor_blocks
from netkiln.pipelines.emit.control_flow import STEPS
from netkiln.support import is_fixed, provably
from netkiln.support.requirements import parsed

_8_BIT = ("shaderInt8", "storageBuffer8BitAccess")
_FEATURES = {
    "i8": _8_BIT,
    "i16": ("shaderInt16", "storageBuffer16BitAccess"),
    "f16": ("shaderFloat16", "storageBuffer16BitAccess"),
    "i64": ("shaderInt64",),
    "f64": ("shaderFloat64",),
}
_PACKED_DOTS = "spirv.SDot", "spirv.SUDot"


def required_features(program: Program) -> tuple[str, ...]:
    features: set[str] = set()
    for operation in nested(program.module.operation):
        for value in (*operation.operands, *operation.results):
            features.update(_features_of(value.type))
        if operation.operation.name in _PACKED_DOTS:
            features.add("shaderIntegerDotProduct")
    if any(provably(steps >= MOST_SHORT_STEPS) for steps in _steps_of_dispatches(program)):
        features.add(LONG_LOOPS)
    return tuple(sorted(features))


def symbolic_loop_steps(program: Program) -> tuple[str, ...]:
    return tuple(sorted({str(n) for n in _steps_of_dispatches(program) if not is_fixed(n)}))


def _steps_of_dispatches(program: Program) -> Iterator[int]:
    kernels = (op for op in program.module.body if isinstance(op, stream.ExecutableOp))
    loop_nests = (op for function in program.functions for op in operations(function))
    return map(_steps, (*kernels, *(op for op in loop_nests if not tensor_blocks(op))))


def _features_of(type: ir.Type) -> tuple[str, ...]:
    if not isinstance(type, ir.ShapedType):
        return _FEATURES.get(str(type), ())
    return _8_BIT if str(type.element_type) == "i1" else _features_of(type.element_type)


def _steps(operation: ir.OpView) -> int:
    """At most how often one thread tests the condition of a loop."""
    inner = sum(map(_steps, children(operation)))
    if not isinstance(operation, scf.ForOp):
        return inner
    if STEPS in operation.attributes:
        return parsed(operation.attributes[STEPS].value) * (inner + 1) + 1
    # A bound that comes from the inputs delimits rows of what the loop reads.
    tables = (op.tensor for op in nested(operation) if isinstance(op, tensor.ExtractOp))
    lengths = (n for table in tables for n in table.type.shape[:1])
    rows = int(max((n if n >= 0 else MOST_SHORT_STEPS for n in lengths), default=0))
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
