"""Elementwise float32 arithmetic with subnormal numbers, which a Vulkan driver may take for 0.

Where one is involved, the operation is repeated on numbers that are scaled into the normal range.
The scaling is done on their bits.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, ir, math, scf
from netkiln.dialect.types import dtype_of
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.register import F32, F64, I32, Register, where
from netkiln.pipelines.vulkan.replacing import replace_each

_LIFT = 48  # binary places
_LAST_PLACE = 149  # a subnormal number is a multiple of 2**-149
_SIGN = -(1 << 31)


def emulate_subnormals(program: Program) -> None:
    replace_each(program, tuple(_EMULATIONS), _emulated)


def _emulated(operation: ir.OpView) -> Register | None:
    """The terms of a sum are left alone, since the test would take longer than they do."""
    types = [dtype_of(x.type) for x in (*operation.operands, operation.result)]
    if F32 not in types or np.float16 in types or _is_summed(operation):
        return None
    *operands, result = map(Register, [*operation.operands, operation.clone().result], types)
    return _EMULATIONS[type(operation)](result, *operands)


def _is_summed(operation: ir.OpView) -> bool:
    return isinstance(operation.parent.opview, scf.ForOp) and bool(operation.parent.results)


def _size(x: Register) -> Register:
    return x.bitcast(I32) & ~_SIGN


def _is_below(x: Register, exponent: int) -> Register:
    return _size(x) < int(np.float32(2.0**exponent).view(I32))


def _is_subnormal(x: Register) -> Register:
    return _is_below(x, -126) & (_size(x) > 0)


def _with_sign(size: Register, of: Register) -> Register:
    return (size | of.bitcast(I32) & _SIGN).bitcast(F32)


def _lifted(x: Register) -> Register:
    """The exponent of a normal number grows as an integer, so that no driver can cancel it."""
    of_subnormal = (_size(x).convert(F32) * 2.0 ** (_LIFT - _LAST_PLACE)).bitcast(I32)
    return _with_sign(where(_is_below(x, -126), of_subnormal, _size(x) + (_LIFT << 23)), x)


def _lowered(x: Register) -> Register:
    places = (_size(x).bitcast(F32) * 2.0 ** (_LAST_PLACE - _LIFT)).apply(math.roundeven)
    size = where(_is_below(x, _LIFT - 126), places.convert(I32), _size(x) - (_LIFT << 23))
    return where(_size(x) < int(np.float32(np.inf).view(I32)), _with_sign(size, x), x)


def _sum(result: Register, lhs: Register, rhs: Register) -> Register:
    is_tiny, held = _is_below(lhs, -100) & _is_below(rhs, -100), [result]
    with when(is_tiny & ((_size(lhs) | _size(rhs)) > 0), carrying=held):
        held[0] = _lowered(_lifted(lhs) + _lifted(rhs))
    return held[0]


def _difference(result: Register, lhs: Register, rhs: Register) -> Register:
    return _sum(result, lhs, (rhs.bitcast(I32) ^ _SIGN).bitcast(F32))


def _product(result: Register, lhs: Register, rhs: Register) -> Register:
    is_first_smaller, held = _size(lhs) < _size(rhs), [result]
    small, large = where(is_first_smaller, lhs, rhs), where(is_first_smaller, rhs, lhs)
    with when(
        (_is_below(result, -126) | _is_below(small, -126)) & (_size(small) > 0), carrying=held
    ):
        held[0] = _lowered(_lifted(small) * large)
    return held[0]


def _quotient(result: Register, lhs: Register, rhs: Register) -> Register:
    underflows, held = _is_below(result, -126) & (_size(lhs) > 0), [result]
    with when(underflows | _is_subnormal(lhs) | _is_subnormal(rhs), carrying=held):
        # A dividend too large to lift gives an infinity here, or 0 if the divisor is one.
        dividend = where(_is_below(lhs, 127 - _LIFT), _lifted(lhs), lhs)
        quotient = dividend / where(_is_subnormal(rhs), _lifted(rhs), rhs)
        held[0] = where(_is_subnormal(rhs), quotient, _lowered(quotient))
    return held[0]


def _root(result: Register, x: Register) -> Register:
    return where(_is_subnormal(x), _lifted(x).apply(math.sqrt) * 2.0 ** (-_LIFT // 2), result)


def _linear_near_zero(slope: float, result: Register, x: Register) -> Register:
    return where(_is_subnormal(x), _lowered(_lifted(x) * slope), result)


def _widened(result: Register, x: Register) -> Register:
    return where(_is_subnormal(x), _lifted(x).convert(F64) * 2.0**-_LIFT, result)


def _narrowed(result: Register, x: Register) -> Register:
    return where(_is_below(result, -126), _lowered((x * 2.0**_LIFT).convert(F32)), result)


_EMULATIONS: dict[type, Callable[..., Register]] = {
    arith.AddFOp: _sum,
    arith.SubFOp: _difference,
    arith.MulFOp: _product,
    arith.DivFOp: _quotient,
    math.SqrtOp: _root,
    math.TanhOp: partial(_linear_near_zero, 1),
    math.ErfOp: partial(_linear_near_zero, 2 / np.sqrt(np.pi)),
    arith.ExtFOp: _widened,
    arith.TruncFOp: _narrowed,
}
