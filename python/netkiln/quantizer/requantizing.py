"""Takes an integer layer's sums to the next one's codes in as few steps as can be."""

from typing import TypeGuard

import numpy as np

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.pipelines.patterns import Patterns
from netkiln.quantizer.ranges import LARGEST_CODE
from netkiln.support import Array

REQUANTIZING: Patterns[Builder] = Patterns()


@REQUANTIZING.on(ops.Quantize)
def fold_scales(b: Builder, op: ops.Quantize) -> Value | None:
    """The terms are decoded straight into steps of the result, whose saturation does the clamp."""
    scale, zero, value = op.scale.constant, op.zero_point.constant, op.input
    if not op.by_inverse or scale is None or zero is None or op.zero_point.dtype != np.uint8:
        return None
    if isinstance(clamp := _sole_producer(value), ops.Clamp):
        low, high = ((code - zero.astype(int)) * scale for code in (0, LARGEST_CODE))
        value = clamp.input if clamp.low <= low.min() and high.max() <= clamp.high else value
    match _sole_producer(value):
        case ops.Dequantize(sums) as term if _is_known(term) and sums.dtype == np.int32:
            multiplier = _in_steps(b, term, scale).scale
            return b.emit(ops.Requantize(sums, multiplier, op.zero_point, "float"))
        case ops.Add(Value(producer=lhs), Value(producer=rhs)) if _is_known(lhs) and _is_known(rhs):
            total = b.emit(_in_steps(b, lhs, scale)) + b.emit(_in_steps(b, rhs, scale))
            return b.emit(op.replace(input=total, scale=b.constant(1, np.float32)))
    return None if value is op.input else b.emit(op.replace(input=value))


def _sole_producer(value: Value) -> Op | None:
    return value.producer if value.has_one_use else None


def _is_known(op: Op | None) -> TypeGuard[ops.Dequantize]:
    if not isinstance(op, ops.Dequantize) or op.scale.constant is None:
        return False
    return op.input.dtype != np.int32 or np.array_equal(np.asarray(op.zero_point.constant), 0)


def _in_steps(b: Builder, op: ops.Dequantize, step: Array) -> ops.Dequantize:
    return op.replace(scale=b.constant(np.asarray(op.scale.constant) / step, np.float32))
