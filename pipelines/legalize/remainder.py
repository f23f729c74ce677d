"""The remainder of floats. It is always exact, and its time grows with the quotient's digits."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import math
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import Register, where
from netkiln.pipelines.legalize.loops import map_elements
from netkiln.pipelines.legalize.lowering import in_memory
from netkiln.support.dtypes import accumulator_dtype, signed_dtype


def lower_fmod(b: Builder, op: ops.Fmod) -> Value:
    """The loop gets a dispatch of its own, so that its neighbours compile as they do without it."""
    shape, wide = op.infer().shape, accumulator_dtype(op.lhs.dtype)
    lhs, rhs = (in_memory(b, b.broadcast(b.cast(x, wide), shape)) for x in (op.lhs, op.rhs))
    return b.cast(in_memory(b, map_elements(b, lhs.spec, lhs, rhs, body=_fmod)), op.lhs.dtype)


def _fmod(lhs: Register, rhs: Register) -> Register:
    """Long division of the significands, by as many bits at a time as an integer has to spare."""
    assert lhs.dtype is not None
    format, word = np.finfo(lhs.dtype), signed_dtype(lhs.dtype)
    spare, infinity = format.bits - format.nmant - 2, (2**format.nexp - 1) << format.nmant
    x, y = (number.bitcast(word) & np.iinfo(word).max for number in (lhs, rhs))
    (x_exponent, dividend), (y_exponent, divisor) = (_parts(n, format.nmant) for n in (x, y))
    divisor, digits = divisor.maximum(1), (x_exponent - y_exponent).maximum(0)
    state = [dividend % divisor, digits]
    for _ in loop(((digits + spare - 1) / spare).convert(None), carrying=state):
        rest, left = state
        state[:] = (rest << left.minimum(spare)) % divisor, left - spare
    # The divisor's last place, as the difference of two floats, since it may be subnormal.
    base = y_exponent << format.nmant
    unit = (base + 1).bitcast(lhs.dtype) - base.bitcast(lhs.dtype)
    remainder = where(x < y, lhs, (state[0].convert(lhs.dtype) * unit).apply(math.copysign, lhs))
    return where((x >= infinity) | (y > infinity) | y.equals(0), np.nan, remainder)


def _parts(magnitude: Register, fraction_bits: int) -> tuple[Register, Register]:
    """The biased exponent and the whole significand. A subnormal number has the exponent 1."""
    exponent = (magnitude >> fraction_bits).maximum(1)
    return exponent, magnitude - ((exponent - 1) << fraction_bits)
