"""Correctly rounded division."""

from netkiln.dialect import Program
from netkiln.dialect.bindings import arith, ir
from netkiln.pipelines.emit.register import F32, I32, Register, where
from netkiln.pipelines.vulkan.replacing import replace_each

_FRACTION_BITS, _BIAS = 23, 127
_ONE = 1 << _FRACTION_BITS
_MOST_ULPS = 8  # that an estimate may be off


def refine_divisions(program: Program) -> None:
    """Vulkan's quotient may be 2.5 ulp off, which would move a code that lies near a tie."""
    replace_each(program, (arith.DivFOp,), _refined)


def _refined(division: ir.OpView) -> Register | None:
    if not isinstance(division.result.type, ir.F32Type):
        return None
    return _refined_quotient(*(Register(x, F32) for x in division.operands))


def _refined_quotient(lhs: Register, rhs: Register) -> Register:
    """Divides the significands as integers, since drivers rearrange any float remainder."""
    (x_exponent, x), (y_exponent, y) = _parts(lhs), _parts(rhs)
    below_one = (x < y).convert(I32)
    scale = x.like(_ONE) << below_one
    estimate = (x.convert(F32) / y.convert(F32) * scale.convert(F32)).convert(I32)
    remainder = x * scale - estimate * y  # both terms wrap, but their difference is small
    significand = estimate + (2 * remainder + (2 * _MOST_ULPS + 1) * y) / (2 * y) - _MOST_ULPS

    exponent = x_exponent - y_exponent + _BIAS - below_one
    sign = (lhs.bitcast(I32) ^ rhs.bitcast(I32)) & -(1 << 31)
    quotient = (sign | ((exponent - 1) * _ONE + significand)).bitcast(F32)
    normal = _is_normal(x_exponent) & _is_normal(y_exponent) & _is_normal(exponent)
    return where(normal, quotient, lhs / rhs)


def _parts(number: Register) -> tuple[Register, Register]:
    """The biased exponent, and the significand with its leading one."""
    bits = number.bitcast(I32)
    return (bits >> _FRACTION_BITS) & 0xFF, (bits & (_ONE - 1)) | _ONE


def _is_normal(exponent: Register) -> Register:
    return (exponent > 0) & (exponent < 0xFF)
