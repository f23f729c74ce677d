"""Rounds the weights of float32 products to the precision that was asked for.

They are then stored in 16 bits, even if the target has no instruction that multiplies those.
"""

import numpy as np

from netkiln.dialect import Program, Value, ops
from netkiln.dialect.walking import operations
from netkiln.pipelines.options import Options
from netkiln.support import DType, possibly
from netkiln.support.dtypes import DTYPES, float_info

LEAST_NARROWED = 16_384  # elements: each shape may take a kernel to widen it
_LEAST_PEAK = 16  # times the least normal number, or the weights would keep too few digits


def round_weights(program: Program, options: Options) -> None:
    """A look-up in the same tensor sees the rounded weights too, so that it is stored once.

    With such an instruction, a convolution's kernel rounds for itself. Where Winograd's method is
    faster in float32, rounding would only cost digits.
    """
    if options.precision == "f32":
        return
    rounded = ops.Matmul if options.multiplies_halves else ops.Conv | ops.Matmul
    half, table = DTYPES[options.precision], program.weights
    with program.editing() as b:
        for op in (b.read(op) for function in program.functions for op in operations(function)):
            if not isinstance(op, ops.Fusing) or not isinstance(op, rounded):
                continue
            stored = (weights := op.factors[1]).producer
            is_large = possibly(weights.size >= LEAST_NARROWED)
            if isinstance(stored, ops.Weight) and is_large and fit_in(weights, half):
                table[stored.name] = table[stored.name].astype(half).astype(np.float32)


def fit_in(weights: Value, half: DType) -> bool:
    """Whether they are known float32 numbers, within the range of a narrower type."""
    if weights.constant is None or weights.dtype != np.float32:
        return False
    peak, limits = float(np.abs(weights.constant).max(initial=0)), float_info(half)
    return peak == 0 or _LEAST_PEAK * float(limits.smallest_normal) <= peak <= float(limits.max)
