"""Which loop nests share a dispatch."""

import math
from collections.abc import Iterable, Iterator

from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, flow, ir, linalg, passmanager, scf, tensor, util
from netkiln.dialect.walking import operations
from netkiln.pipelines.emit.register import index
from netkiln.pipelines.legalize.lowering import behind_views

_FUSION = "builtin.module(canonicalize, linalg-fuse-elementwise-ops, cse)"
_HANDED_ON = ir.Block, scf.ForOp, scf.IfOp, scf.WhileOp
_STORED = *_HANDED_ON, arith.ConstantOp, util.GlobalLoadOp, flow.TensorCloneOp, tensor.EmptyOp


def separate_loop_nests(program: Program) -> None:
    """Fuses elementwise ops, and leaves IREE one loop nest for each dispatch.

    Its SPIR-V back end keeps what nests exchange in shared memory, where threads overwrite each
    other's values. The target allows them none, so a case that is missed here is an error.
    """
    with program.editing():
        for nest in _loop_nests(program):
            _separate(nest, _broadcast_reads(nest))
        passmanager.PassManager.parse(_FUSION).run(program.module.operation)
        for nest in _loop_nests(program):
            _separate(nest, range(len(nest.operands)))


def _loop_nests(program: Program) -> list[ir.OpView]:
    return [
        operation
        for function in program.functions
        for operation in operations(function)
        if isinstance(operation, linalg.GenericOp)
    ]


def _broadcast_reads(nest: ir.OpView) -> Iterator[int]:
    """The operands whose producer, were it fused, would compute each element several times."""
    for position, operand in enumerate(nest.operands):
        if _long_axes(operand) < _long_axes(nest.result):
            yield position


def _long_axes(value: ir.Value) -> tuple[int, int]:
    """How many are in symbols, and the elements along the others."""
    sizes = [size for size in value.type.shape if not ir.ShapedType.is_dynamic_size(size)]
    return value.type.rank - len(sizes), math.prod(sizes)


def _separate(nest: ir.OpView, positions: Iterable[int]) -> None:
    with ir.InsertionPoint(nest), nest.location:
        for position in list(positions):
            if not isinstance(behind_views(operand := nest.operands[position]).owner, _STORED):
                nest.operands[position] = flow.TensorCloneOp(operand, _extents(operand)).result


def _extents(value: ir.Value) -> list[ir.Value]:
    axes = filter(value.type.is_dynamic_dim, range(value.type.rank))
    return [tensor.dim(value, index(axis).handle) for axis in axes]
