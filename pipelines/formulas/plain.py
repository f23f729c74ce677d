"""Arithmetic, comparisons and conversions."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.bindings import ir, math
from netkiln.dialect.ops.elementwise import saturation
from netkiln.dialect.ops.transformers import ERF_ARGUMENT, TANH_ARGUMENT
from netkiln.pipelines.emit.register import F32, F64, Register, where
from netkiln.pipelines.formulas import doubles, quantized, singles
from netkiln.support import DType, Kind, is_float, is_integer


def formula_of(op: ops.Elementwise) -> Callable[..., Register]:
    """Takes an element of each operand, or a vector of them."""
    match op:
        case ops.Clamp():
            return lambda x: x.clamp(op.low, op.high)
        case ops.Cast():
            return lambda x: _cast(x, op.input.dtype, op.to)
        case ops.Bitcast():
            return lambda x: x.bitcast(op.to)
        case ops.Compare():
            return lambda lhs, rhs: lhs.compare(op.predicate, rhs)
        case ops.Quantize() | ops.Dequantize() | ops.Requantize() | ops.QuantizedAdd():
            return partial(quantized.FORMULAS[type(op)], op)
        case ops.Gelu():
            return lambda x: _gelu(x.convert(F32), tanh=op.tanh).convert(x.dtype)
        case ops.Exp() | ops.Log() if op.input.dtype == F64:
            return doubles.exp if isinstance(op, ops.Exp) else doubles.log
    if function := _APPROXIMATED.get(type(op)):
        return lambda *xs: function(*(x.convert(F32) for x in xs)).convert(xs[0].dtype)
    return _EXACT[type(op)]


def needs_float32(op: ops.Elementwise) -> bool:
    return isinstance(op, ops.Gelu) or type(op) in _APPROXIMATED


def _gelu(x: Register, *, tanh: bool) -> Register:
    if tanh:
        gate = (x * (TANH_ARGUMENT[1] + TANH_ARGUMENT[3] * x * x)).apply(math.tanh)
    else:
        gate = (x * ERF_ARGUMENT[1]).apply(math.erf)
    return 0.5 * x * (1 + gate)


def _cast(x: Register, source: DType, target: DType) -> Register:
    if is_float(source) and is_integer(target):
        wide, low, high = saturation(source, target)
        x = where(x.is_nan(), 0, x).clamp(low, high).convert(wide)
    if source == F64 and target == np.float16:
        x = x.convert(F32)  # IREE's direct conversion loses subnormal results
    return x.convert(target)


def _abs(x: Register) -> Register:
    absolute = math.absf if x.kind is Kind.FLOAT else math.absi
    return x if x.kind is Kind.UNSIGNED else x.apply(absolute)


def _traps(divisor: Register) -> Register:
    """The processor traps on a divisor of 0, and on -1 under the most negative integer."""
    is_zero = divisor.equals(0)
    return is_zero | divisor.equals(-1) if divisor.kind is Kind.SIGNED else is_zero


def _divide(lhs: Register, rhs: Register) -> Register:
    if lhs.kind is Kind.FLOAT:
        return lhs / rhs
    traps = _traps(rhs)
    return where(traps, lhs * rhs, lhs / where(traps, 1, rhs))


def _remainder(lhs: Register, rhs: Register) -> Register:
    """IREE's `remsi` for SPIR-V takes magnitudes, which the most negative integer does not have."""
    divisor = where(_traps(rhs), 1, rhs)
    return lhs - lhs / divisor * divisor


def _applying(create: Callable[..., ir.Value]) -> Callable[[Register], Register]:
    return lambda x: x.apply(create)


_EXACT: dict[type[ops.Elementwise], Callable[..., Register]] = {
    ops.Abs: _abs,
    ops.Floor: _applying(math.floor),
    ops.Round: _applying(math.roundeven),
    ops.Sqrt: _applying(math.sqrt),
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Div: _divide,
    ops.Rem: _remainder,
    ops.Maximum: Register.maximum,
    ops.Minimum: Register.minimum,
    ops.And: operator.and_,
    ops.Or: operator.or_,
    ops.Xor: operator.xor,
    ops.Select: where,
}

# For float32, to which halves are widened.
_APPROXIMATED: dict[type[ops.Elementwise], Callable[..., Register]] = {
    ops.Exp: singles.exp,
    ops.Sigmoid: lambda x: 1 / (1 + singles.exp(-x)),
    ops.Log: singles.log,
    ops.Log1p: singles.log1p,
    ops.Atan: singles.atan,
    ops.Tanh: _applying(math.tanh),
    ops.Erf: _applying(math.erf),
    ops.Sin: singles.sin,
    ops.Cos: singles.cos,
    ops.Pow: singles.power,
}
