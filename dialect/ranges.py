"""Bounds on the elements of an integer tensor, from the ops that compute it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.value import Value
from netkiln.support import is_integer, maximum, minimum, provably
from netkiln.support.sizes import least, most

_DEPTH = 12  # the search takes time exponential in it, where a value is read twice


class Range(NamedTuple):
    """Both ends are included. It says nothing of a tensor without elements."""

    low: int
    high: int


def range_of(x: Value, depth: int = _DEPTH) -> Range | None:
    found = _from_producer(x, depth) if depth and is_integer(x.dtype) else None
    if found is None:
        return None
    limits = np.iinfo(x.dtype)  # beyond which the op would wrap around
    return found if least(found.low) >= limits.min and most(found.high) <= limits.max else None


def _from_producer(x: Value, depth: int) -> Range | None:
    if (known := x.constant) is not None:
        return Range(int(known.min()), int(known.max())) if known.size else None
    return _of_positions(x) or _from_operands(x, functools.partial(range_of, depth=depth - 1))


def _of_positions(x: Value) -> Range | None:
    match op := x.producer:
        case ops.Sizes(values):
            return Range(minimum(*values), maximum(*values))
        case ops.Iota(count):
            return Range(0, count - 1)
        case ops.Nonzero(mask):
            return Range(0, mask.size - 1)
        case ops.TopK():
            return Range(0, op.input.shape[op.axis] - 1)
    return None


def _from_operands(x: Value, earlier: Callable[[Value], Range | None]) -> Range | None:
    match op := x.producer:
        case ops.Gather(table):
            return earlier(table)
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Cast():
            return earlier(op.input)
        case ops.Scatter(target, _, updates, "replace"):
            return _either(earlier(target), earlier(updates))
        case ops.Concat(lhs, rhs):
            return _either(earlier(lhs), earlier(rhs))
        case ops.Rem() if (divisor := earlier(op.rhs)) and (dividend := earlier(op.lhs)):
            is_plain = provably(dividend.low >= 0) and provably(divisor.low >= 1)
            return Range(0, divisor.high - 1) if is_plain else None
        case ops.Binary() if (left := earlier(op.lhs)) and (right := earlier(op.rhs)):
            return _combined(op, left, right)
    return None


def _either(one: Range | None, other: Range | None) -> Range | None:
    return one and other and Range(minimum(one.low, other.low), maximum(one.high, other.high))


def _combined(op: ops.Binary, lhs: Range, rhs: Range) -> Range | None:
    are_natural = provably(lhs.low >= 0) and provably(rhs.low >= 0)
    match op:
        case ops.Add():
            return Range(lhs.low + rhs.low, lhs.high + rhs.high)
        case ops.Sub():
            return Range(lhs.low - rhs.high, lhs.high - rhs.low)
        case ops.Mul() if are_natural:
            return Range(lhs.low * rhs.low, lhs.high * rhs.high)
        case ops.Div() if are_natural and provably(rhs.low >= 1):
            return Range(0, lhs.high // rhs.low)
    return None
