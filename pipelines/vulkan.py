"""What legalized IR needs before IREE turns it into SPIR-V."""

import math
from collections.abc import Iterable, Iterator

from netkiln._mlir import arith, flow, ir, linalg, passmanager, tensor, util
from netkiln.dialect import Program

_FUSION = "builtin.module(canonicalize, linalg-fuse-elementwise-ops, cse)"
_8_BIT = ("shaderInt8", "storageBuffer8BitAccess")
_FEATURES = {
    "i8": _8_BIT,
    "i16": ("shaderInt16", "storageBuffer16BitAccess"),
    "f16": ("shaderFloat16", "storageBuffer16BitAccess"),
    "i64": ("shaderInt64",),
    "f64": ("shaderFloat64",),
}


def separate_loop_nests(program: Program) -> None:
    """Fuses elementwise ops, and leaves IREE one loop nest for each dispatch.

    Its SPIR-V back end keeps what nests exchange in shared memory, where threads overwrite each
    other's values. The target allows no shared memory, so a case that is missed here is an error.
    """
    with program.editing():
        for nest in _loop_nests(program):
            _separate(nest, _repeated_reads(nest))
        passmanager.PassManager.parse(_FUSION).run(program.module.operation)
        for nest in _loop_nests(program):
            _separate(nest, range(len(nest.operands)))
            _store_unused_results(nest)


def _loop_nests(program: Program) -> list[ir.OpView]:
    return [
        operation
        for function in program.functions
        for operation in function.entry_block
        if operation.operation.name.startswith(("linalg.generic", "iree_linalg_ext."))
    ]


def _repeated_reads(nest: ir.OpView) -> Iterator[int]:
    """The operands whose producer, were it fused, would compute each element several times."""
    if isinstance(nest, linalg.GenericOp):
        *reads, written = (attribute.value for attribute in nest.indexing_maps)
        reduces = not written.is_permutation
        for position, (input, read) in enumerate(zip(nest.inputs, reads, strict=True)):
            broadcast = math.prod(input.type.shape) < math.prod(nest.result.type.shape)
            if (not read.is_permutation) if reduces else broadcast:
                yield position


def _separate(nest: ir.OpView, positions: Iterable[int]) -> None:
    with ir.InsertionPoint(nest), nest.location:
        for position in list(positions):
            if _is_computed(operand := nest.operands[position]):
                nest.operands[position] = flow.TensorCloneOp(operand, []).result


def _is_computed(value: ir.Value) -> bool:
    views = tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ExtractSliceOp
    while isinstance(value.owner, views):
        value = value.owner.operands[0]
    stored = ir.Block, arith.ConstantOp, util.GlobalLoadOp, flow.TensorCloneOp
    return not isinstance(value.owner, (*stored, tensor.EmptyOp, linalg.FillOp))


def _store_unused_results(nest: ir.OpView) -> None:
    """A scan's totals and a top-k's values would otherwise be temporaries."""
    with ir.InsertionPoint.after(nest), nest.location:
        for result in nest.results:
            if not list(result.uses):
                util.OptimizationBarrierOp([result.type], [result])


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
