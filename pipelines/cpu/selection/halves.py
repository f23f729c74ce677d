"""Rounds a product's factors to halves, where the target multiplies those and that is faster."""

import math

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import ir
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.dots import BfloatDot
from netkiln.pipelines.cpu.selection.channelwise import is_depthwise
from netkiln.pipelines.cpu.selection.packing import has_few_outputs
from netkiln.pipelines.cpu.selection.products import is_narrow
from netkiln.pipelines.cpu.selection.winograd import winograd_plan
from netkiln.pipelines.fusion.codes import padded_channels
from netkiln.pipelines.fusion.tables import is_looked_up
from netkiln.pipelines.passes.precision import fit_in
from netkiln.pipelines.patterns import Patterns
from netkiln.support import DType, provably
from netkiln.support.dtypes import DTYPES

HALVING: Patterns[CpuBackEnd] = Patterns()

_FEW_ROWS = 2  # which wait for their weights, and so widen them for free


@HALVING.on(ops.Conv, ops.Matmul)
def multiply_halves(b: CpuBackEnd, op: ops.Conv | ops.Matmul) -> Value | None:
    (input, weights), half = op.factors, DTYPES[b.options.precision]
    if not b.options.multiplies_halves or not fit_in(weights, half):
        return None
    if not b.has_kernel(op) or not _gains(b, op):
        return None
    missing = -weights.shape[-2] % BfloatDot.kr
    input = padded_channels(b, op, _rounded(b, input, half), missing)
    weights = b.pad_axis(b.cast(weights, half), -2, 0, missing)
    return b.emit(op.with_factors(input, weights).replace(widening=True))


def _gains(b: CpuBackEnd, op: ops.Conv | ops.Matmul) -> bool:
    weights, (*rows, channels) = op.factors[1], op.infer().shape
    run, depth = weights.shape[-2], weights.size // weights.shape[-1]
    if isinstance(op, ops.Conv) and (is_depthwise(op) or is_narrow(b, op) or winograd_plan(b, op)):
        return False
    is_recurrent = b.runs_whole(ir.InsertionPoint.current.block.owner)
    is_thin = provably(math.prod(rows) <= _FEW_ROWS) or has_few_outputs(
        b.vectors, op, run, depth, channels
    )
    return not (is_thin or is_recurrent or is_looked_up(weights))


def _rounded(b: CpuBackEnd, x: Value, half: DType) -> Value:
    """As early as can be, so that the kernel that computes it stores halves."""
    match op := x.producer:
        case ops.Cast(input) if input.dtype == half:
            return input
        case ops.Concat(lhs, rhs) if x.has_one_use or _is_only_multiplied(x):
            return b.emit(op.replace(lhs=_rounded(b, lhs, half), rhs=_rounded(b, rhs, half)))
        case ops.Reshape(input) if input.has_one_use:
            return b.emit(op.replace(input=_rounded(b, input, half)))
    return b.cast(x, half)


def _is_only_multiplied(x: Value) -> bool:
    return all(use.owner.name in (ops.Conv.mnemonic, ops.Matmul.mnemonic) for use in x.handle.uses)
