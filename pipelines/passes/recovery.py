"""Finds layers in their spelled-out forms, whatever format wrote them."""

from collections.abc import Iterator

import numpy as np

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.dialect.ops.transformers import ERF_ARGUMENT, TANH_ARGUMENT
from netkiln.pipelines.passes.algebra import (
    either_way,
    factors,
    is_near,
    is_same,
    number,
    polynomial,
)
from netkiln.pipelines.passes.attention import ATTENTION
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, is_fixed

RECOVERY: Patterns[Builder] = Patterns(ATTENTION)

_MOST_STRETCH = 2**-7


def recover_layers(program: Program) -> None:
    RECOVERY.apply_greedily(program)


@RECOVERY.on(ops.Reshape)
def channel_shuffle(b: Builder, op: ops.Reshape) -> Value | None:
    """As a gather it can inherit any layout."""
    swap = op.input.producer
    split = swap.input.producer if isinstance(swap, ops.Transpose) else None
    if not isinstance(swap, ops.Transpose) or not isinstance(split, ops.Reshape):
        return None
    x = split.input
    swaps_groups = swap.permutation == (0, 2, 1, *range(3, len(split.shape)))
    if not swaps_groups or x.rank < 3 or x.shape != op.shape or not x.size:
        return None
    groups, members = split.shape[1:3]
    if x.shape[:2] != (split.shape[0], groups * members) or not is_fixed(x.shape[1]):
        return None
    return b.gather(x, np.arange(x.shape[1]).reshape(groups, members).T.ravel(), 1)


@RECOVERY.on(ops.Mul, ops.Div)
def gelu(b: Builder, op: ops.Mul | ops.Div) -> Value | None:
    coefficient, others = factors(op)
    if len(others) != 2 or coefficient != 0.5:
        return None
    for x, gate in others, others[::-1]:
        for curve in _one_plus(gate):
            function = curve.producer
            if not isinstance(function, ops.Erf | ops.Tanh) or x.spec != op.infer():
                continue
            is_tanh, argument = isinstance(function, ops.Tanh), polynomial(function.input, x)
            expected = np.trim_zeros(TANH_ARGUMENT if is_tanh else ERF_ARGUMENT, "b")
            if argument is not None and is_near(argument.coef, expected, x):
                return b.emit(ops.Gelu(x, is_tanh))
            if argument is not None and not is_tanh and (stretch := _stretch(argument.coef)):
                return b.emit(ops.Gelu(x * stretch)) * (1 / stretch)
    return None


def _stretch(argument: Array) -> float | None:
    """A model in 16 bits has rounded the root of 2, and so computes `gelu(k x) / k`."""
    stretch = float(argument[-1]) / ERF_ARGUMENT[1]
    is_line = len(argument) == 2 and argument[0] == 0
    return stretch if is_line and abs(stretch - 1) < _MOST_STRETCH else None


@RECOVERY.on(ops.Div)
def sigmoid(b: Builder, op: ops.Div) -> Value | None:
    for power in _one_plus(op.rhs) if number(op.lhs) == 1 else ():
        exp = power.producer
        negation = exp.input.producer if isinstance(exp, ops.Exp) else None
        for x, factor in either_way(negation) if isinstance(negation, ops.Mul) else ():
            if number(factor) == -1 and x.spec == op.infer() and x.dtype == np.float32:
                return b.emit(ops.Sigmoid(x))
    return None


def _one_plus(value: Value) -> Iterator[Value]:
    if isinstance(op := value.producer, ops.Add):
        yield from (term for term, other in either_way(op) if number(other) == 1)


@RECOVERY.on(ops.Div, ops.Mul)
def layer_norm(b: Builder, op: ops.Div | ops.Mul) -> Value | None:
    for offsets, deviation in _quotients(op):
        match offsets.producer, deviation.producer:
            case ops.Sub(x, center), ops.Sqrt(shifted) if x.spec == op.infer():
                averaged, epsilon = _mean_of(center), _variance_plus(shifted, offsets)
                if averaged is not None and is_same(averaged, x) and epsilon is not None:
                    return b.emit(ops.LayerNorm(x, epsilon))
    return None


@RECOVERY.on(ops.Div, ops.Mul)
def rms_norm(b: Builder, op: ops.Div | ops.Mul) -> Value | None:
    for x, deviation in _quotients(op):
        root = deviation.producer
        if isinstance(root, ops.Sqrt) and x.spec == op.infer() and x.dtype == np.float32:
            epsilon = _variance_plus(root.input, x)
            return None if epsilon is None else b.emit(ops.LayerNorm(x, epsilon, keeps_mean=True))
    return None


def _quotients(op: ops.Div | ops.Mul) -> Iterator[tuple[Value, Value]]:
    if isinstance(op, ops.Div):
        yield op.lhs, op.rhs
        return
    for dividend, other in either_way(op):
        if isinstance(inverse := other.producer, ops.Div) and number(inverse.lhs) == 1:
            yield dividend, inverse.rhs


def _mean_of(value: Value) -> Value | None:
    """What a value averages along the last axis."""
    if not isinstance(op := value.producer, ops.Mul | ops.Div):
        return None
    if (
        isinstance(op, ops.Div)
        and op.rhs.is_symbolic
        and isinstance(total := op.lhs.producer, ops.Reduce)
    ):
        is_mean = (total.kind, total.axes) == ("sum", (total.input.rank - 1,))
        return total.input if is_mean and op.rhs.as_sizes == total.input.shape[-1:] else None
    match factors(op):
        case coefficient, [Value(producer=ops.Reduce(x, "sum", axes))] if axes == (x.rank - 1,):
            return x if is_fixed(x.shape[-1]) and is_near(coefficient * x.shape[-1], 1, x) else None
    return None


def _variance_plus(value: Value, offsets: Value) -> float | None:
    """The constant that a value adds to the mean square of the offsets."""
    if isinstance(op := value.producer, ops.Add):
        for variance, epsilon in either_way(op):
            squares = _mean_of(variance)
            power = None if squares is None else polynomial(squares, offsets)
            if power is not None and power.coef.tolist() == [0, 0, 1]:
                return number(epsilon)
    return None


@RECOVERY.on(ops.Mul, ops.Add)
def gain_or_bias(b: Builder, op: ops.Mul | ops.Add) -> Value | None:
    for value, vector in either_way(op):
        norm = value.producer
        if not isinstance(norm, ops.LayerNorm) or norm.bias is not None or not value.has_one_use:
            continue
        if vector.rank and vector.shape[-1] == vector.size == value.shape[-1]:
            if isinstance(op, ops.Add):
                return b.emit(norm.replace(bias=b.reshape(vector, [-1])))
            if norm.gain is None:
                return b.emit(norm.replace(gain=b.reshape(vector, [-1])))
    return None
