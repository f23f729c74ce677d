"""Sees through the many ways to write one formula."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from netkiln.dialect import Value, ops
from netkiln.support import is_float
from netkiln.support.dtypes import float_info

# These keep a long chain of products from taking quadratic time.
_MOST_STEPS, _MOST_FACTORS = 8, 3
_MOST_SCALE = 2**10  # a greater factor may be what keeps a product in range
_LEAST_PRECISION = 1e-5  # people write constants with five digits or more


def number(value: Value) -> float | None:
    """What a constant of one float is."""
    known = value.constant if value.size == 1 and is_float(value.dtype) else None
    return None if known is None else float(known.item())


def is_near(actual: object, expected: object, like: Value) -> bool:
    """As near as constants of this value's type can be expected to be."""
    tolerance = max(_LEAST_PRECISION, 2 * float(float_info(like.dtype).eps))
    ours, theirs = np.asarray(actual), np.asarray(expected)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, tolerance, 0)


def is_same(lhs: Value, rhs: Value) -> bool:
    return bool(lhs.handle == rhs.handle)


def either_way(op: ops.Binary) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative op."""
    yield op.lhs, op.rhs
    yield op.rhs, op.lhs


class Scaled(NamedTuple):
    factor: float
    value: Value


def unscaled(value: Value, steps: int = _MOST_STEPS) -> Scaled:
    """Takes off the constant factors and divisors that nothing else needs."""
    op = value.producer if steps and value.has_one_use else None
    if isinstance(op, ops.Mul | ops.Div):
        for inner, other in either_way(op) if isinstance(op, ops.Mul) else [(op.lhs, op.rhs)]:
            if (known := number(other)) and math.isfinite(known) and inner.shape == value.shape:
                factor, rest = unscaled(inner, steps - 1)
                factor = factor * known if isinstance(op, ops.Mul) else factor / known
                if 1 / _MOST_SCALE <= abs(factor) <= _MOST_SCALE:
                    return Scaled(factor, rest)
    return Scaled(1, value)


def factors(op: ops.Mul | ops.Div, steps: int = _MOST_FACTORS) -> tuple[float, list[Value]]:
    """A product's constant and its other factors, however it is bracketed."""
    if isinstance(op, ops.Div) and not number(op.rhs):
        return 1, []
    coefficient, others = 1.0, list[Value]()
    for operand, power in (op.lhs, 1), (op.rhs, 1 if isinstance(op, ops.Mul) else -1):
        inner = operand.producer if steps and operand.has_one_use else None
        if (known := number(operand)) is not None:
            coefficient *= known**power
        elif isinstance(inner, ops.Mul | ops.Div) and (parts := factors(inner, steps - 1))[1]:
            coefficient, others = coefficient * parts[0], others + parts[1]
        else:
            others.append(operand)
    return coefficient, others


def polynomial(value: Value, x: Value, steps: int = _MOST_STEPS) -> Polynomial | None:
    """The value as a polynomial in `x`, if it is one."""
    if is_same(value, x):
        return Polynomial([0, 1])
    if (known := number(value)) is not None:
        return Polynomial([known])
    op = value.producer
    if not steps or not isinstance(op, ops.Add | ops.Mul | ops.Div):
        return None
    lhs, rhs = (polynomial(operand, x, steps - 1) for operand in (op.lhs, op.rhs))
    if lhs is None or rhs is None:
        return None
    if isinstance(op, ops.Div):
        return lhs / divisor if (divisor := number(op.rhs)) else None
    return lhs + rhs if isinstance(op, ops.Add) else lhs * rhs
