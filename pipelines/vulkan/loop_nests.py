"""Which loop nests share a dispatch."""

from collections.abc import Iterable, Iterator

import numpy as np

from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, flow, ir, linalg, passmanager, scf, tensor, util
from netkiln.dialect.walking import operations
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
        if np.prod(operand.type.shape) < np.prod(nest.result.type.shape):
            yield position


def _separate(nest: ir.OpView, positions: Iterable[int]) -> None:
    with ir.InsertionPoint(nest), nest.location:
        for position in list(positions):
            if not isinstance(behind_views(operand := nest.operands[position]).owner, _STORED):
                nest.operands[position] = flow.TensorCloneOp(operand, []).result
