"""Comparisons of floats, as comparisons of their bits.

Vulkan lets a driver assume that no number is NaN. NVIDIA's then turns `x < 0 ? 0 : x` into a
maximum, which drops a NaN. It can assume nothing of integers.
"""

import numpy as np

from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, ir
from netkiln.dialect.types import dtype_of
from netkiln.pipelines.emit.register import F32, F64, Register, where
from netkiln.pipelines.vulkan.replacing import replace_each
from netkiln.support.dtypes import signed_dtype


def compare_bits(program: Program) -> None:
    replace_each(program, (arith.CmpFOp, arith.MaximumFOp, arith.MinimumFOp), _by_bits)


def _by_bits(operation: ir.OpView) -> Register:
    lhs, rhs = (Register(x, dtype_of(x.type)) for x in operation.operands)
    (left, left_is_nan), (right, right_is_nan) = _rank(lhs), _rank(rhs)
    if isinstance(operation, arith.CmpFOp):
        # The predicate's name is a letter for ordered or unordered, and then an integer's.
        name = arith.CmpFPredicate(operation.predicate.value).name.lower()
        holds, is_unordered = left.compare(name[1:], right), left_is_nan | right_is_nan
        return holds | is_unordered if name[0] == "u" else holds & ~is_unordered
    wins = left > right if isinstance(operation, arith.MaximumFOp) else left < right
    return where(left_is_nan | (wins & ~right_is_nan), lhs, rhs)


def _rank(x: Register) -> tuple[Register, Register]:
    """An integer that is ordered as the float is, and whether that is NaN."""
    wide = F64 if x.dtype == F64 else F32
    word = signed_dtype(wide)
    bits = x.convert(wide).bitcast(word)
    size = bits & np.iinfo(word).max
    return where(bits < 0, -size, size), size > int(np.array(np.inf, wide).view(word))
