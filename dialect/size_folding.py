"""Folds arithmetic on sizes into `kiln.sizes`, as that on constants is folded into constants."""

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.op import Op
from netkiln.dialect.value import Value
from netkiln.support import (
    TensorSpec,
    bits_of,
    is_fixed,
    is_float,
    is_integer,
    maximum,
    minimum,
    provably,
    require,
)
from netkiln.support.sizes import indicator, toward_zero

T = TypeVar("T")

MOST_SIZES = 64
_EXACT_IN_FLOAT = 2**24
_MOST_DENOMINATOR = 1024
_MOVEMENTS = ops.Reshape, ops.Transpose, ops.Broadcast, ops.Concat, ops.Slice
_PREDICATES = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}


_ARITHMETIC: dict[type[Op], Callable[..., int]] = {
    ops.Abs: abs,
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Div: toward_zero,
    ops.Rem: lambda a, b: a - toward_zero(a, b) * b,
    ops.Maximum: maximum,
    ops.Minimum: minimum,
    ops.Select: lambda holds, a, b: b + holds * (a - b),
}
_LOGIC: dict[type[Op], Callable[..., int]] = {
    ops.And: minimum,
    ops.Or: maximum,
    ops.Xor: lambda a, b: abs(a - b),
}
_REDUCTIONS = {"sum": operator.add, "product": operator.mul, "max": maximum, "min": minimum}


def folded_sizes(op: Op, result: TensorSpec) -> list[int] | None:
    """The elements of an op's result, if only symbols decide them. A boolean is 0 or 1."""
    if not is_fixed(result.size) or result.size > MOST_SIZES:
        return None
    if isinstance(op, ops.Cast) and is_float(op.input.dtype):
        return _truncated(op)
    if not any(x.is_symbolic for x in op.operands.values()):
        return None
    if isinstance(op, (*_MOVEMENTS, ops.Gather)):
        return _moved(op, lambda x: x.as_sizes)
    if any(is_float(x.dtype) for x in op.operands.values()) or 1 < bits_of(result.dtype) < 32:
        return None
    if isinstance(op, ops.Reduce) and result.size == 1:
        return [functools.reduce(_REDUCTIONS[op.kind], op.input.as_sizes or ())]
    function = _function_of(op, result)
    return function and _mapped(function, op, lambda x: x.as_sizes)


def known_elements(value: Value, steps: int = 12) -> list[int | None]:
    """Of a few integers, such as a shape, with None for each that depends on a tensor's values."""
    earlier, op = functools.partial(_if_few, steps=steps - 1), value.producer
    if value.is_symbolic or value.builder.computed(value) is not None:
        return [*value.builder.known_sizes(value)]
    if isinstance(op, ops.Cast) and value.dtype == np.int64 and is_integer(op.input.dtype):
        return known_elements(op.input, steps)
    moved = _moved(op, earlier) if steps and isinstance(op, (*_MOVEMENTS, ops.Gather)) else None
    return moved or [None] * value.size


def _if_few(value: Value, steps: int) -> list[int | None] | None:
    return (
        known_elements(value, steps)
        if provably(value.size <= MOST_SIZES) and is_fixed(value.size)
        else None
    )


def _function_of(op: Op, result: TensorSpec) -> Callable[..., int] | None:
    match op:
        case ops.Compare(predicate=predicate):
            return lambda a, b: indicator(_PREDICATES[predicate](a, b))
        case ops.Cast():
            return (lambda x: indicator(x != 0)) if result.dtype == bool else (lambda x: x)
        case ops.Div() | ops.Rem() if op.rhs.constant is not None and not op.rhs.constant.all():
            return None
    return (_ARITHMETIC | _LOGIC if result.dtype == bool else _ARITHMETIC).get(type(op))


def _moved(op: Op, elements_of: Callable[[Value], Sequence[T] | None]) -> list[T] | None:
    """Applies the op's NumPy meaning to the elements' positions."""
    pool: list[T] = []
    arrays = {}
    for name, value in op.operands.items():
        if name == "indices" and value.constant is not None:
            arrays[name] = value.constant
        elif name != "indices" and (elements := elements_of(value)) is not None:
            arrays[name] = np.arange(value.size).reshape(value.shape) + len(pool)
            pool += elements
        else:
            return None
    is_placed = is_fixed(*op.starts) if isinstance(op, ops.Slice) else True
    return [pool[at] for at in np.ravel(op.evaluate(**arrays))] if is_placed else None


def _mapped(
    function: Callable[..., Any], op: Op, elements_of: Callable[[Value], Sequence[Any] | None]
) -> list[Any] | None:
    columns = []
    for value in op.operands.values():
        if (elements := elements_of(value)) is None:
            return None
        places = np.broadcast_to(np.arange(value.size).reshape(value.shape), op.infer().shape)
        columns.append([elements[at] for at in places.ravel().tolist()])
    results = list(map(function, *columns))
    return None if any(result is None for result in results) else results


class _Ratio(NamedTuple):
    """What a float is. An inexact one has been rounded once, which cannot change its floor."""

    numerator: int
    denominator: int = 1
    is_exact: bool = True


def _truncated(cast: ops.Cast) -> list[int] | None:
    """Tracing writes a scaled size as a cast to float, a product, a floor and a cast back."""
    if not is_integer(cast.to) or bits_of(cast.to) < 32 or cast.input.constant is not None:
        return None
    ratios = _ratios(cast.input)
    return [toward_zero(x.numerator, x.denominator) for x in ratios] if ratios else None


def _ratios(value: Value, steps: int = 12) -> list[_Ratio] | None:
    if (
        not steps
        or bits_of(value.dtype) < 32
        or not is_fixed(value.size)
        or value.size > MOST_SIZES
    ):
        return None
    earlier, op = functools.partial(_ratios, steps=steps - 1), value.producer
    if value.constant is not None:
        fractions = [Fraction(x) for x in value.constant.ravel().tolist() if np.isfinite(x)]
        are_simple = all(x.denominator <= _MOST_DENOMINATOR for x in fractions)
        is_usable = are_simple and len(fractions) == value.size
        return [_Ratio(*x.as_integer_ratio()) for x in fractions] if is_usable else None
    if isinstance(op, ops.Sizes):
        return [_checked(_Ratio(size)) for size in op.values]
    if isinstance(op, (*_MOVEMENTS, ops.Gather)):
        return _moved(op, earlier)
    if isinstance(op, ops.Floor | ops.Add | ops.Sub | ops.Mul | ops.Div):
        return _mapped(functools.partial(_combined, op), op, earlier)
    return None


def _combined(op: Op, lhs: _Ratio, rhs: _Ratio | None = None) -> _Ratio | None:
    a, b, is_exact = lhs
    if rhs is None:
        return _Ratio(a // b)
    c, d, _ = rhs
    if isinstance(op, ops.Mul) and is_fixed(c) and abs(c) == d:
        return _Ratio(a * c // d, b, is_exact)
    if not (is_exact and rhs.is_exact):
        return None
    if isinstance(op, ops.Div):
        is_usable = is_fixed(c) and c > 0
        return _checked(_Ratio(a * d, b * c, c.bit_count() == 1)) if is_usable else None
    numerator = a * c if isinstance(op, ops.Mul) else _ARITHMETIC[type(op)](a * d, c * b)
    return _checked(_Ratio(numerator, b * d))


def _checked(ratio: _Ratio) -> _Ratio:
    require(abs(ratio.numerator) <= _EXACT_IN_FLOAT, "it computes a size in floats, which round")
    return ratio
