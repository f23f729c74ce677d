"""Functions of whole axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers.compositions.formulas import is_nan, log1p, total
from netkiln.importers.compositions.precision import widening_halves
from netkiln.support import require
from netkiln.support.limits import unrolled


@widening_halves
def mean(b: Builder, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
    axes = tuple(axes)
    sums = b.reduce("sum", x, axes, keep=keep)
    return sums / math.prod(x.shape[axis] for axis in axes)


def extreme(
    b: Builder, kind: ops.Reduction, x: Value, axes: Iterable[int], *, keep: bool = True
) -> Value:
    """Of booleans, the maximum says whether any holds, and the minimum whether all do."""
    if x.dtype == bool:
        return b.reduce(kind, b.cast(x, np.uint8), axes, keep=keep) > 0
    return b.reduce(kind, x, axes, keep=keep)


def l1_norm(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    return b.reduce("sum", b.abs(x), axes)


@widening_halves
def l2_norm(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    return b.sqrt(b.reduce("sum", x * x, axes))


@widening_halves
def root_mean_square(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    return b.sqrt(mean(b, x * x, axes) + epsilon)


Reducer: TypeAlias = Callable[[Builder, Value, Sequence[int]], Value]

# Caffe2 and ONNX name these alike. The axes stay, with size 1.
REDUCTIONS: dict[str, Reducer] = {
    "ReduceSum": lambda b, x, axes: b.reduce("sum", x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce("product", x, axes),
    "ReduceMax": lambda b, x, axes: extreme(b, "max", x, axes),
    "ReduceMin": lambda b, x, axes: extreme(b, "min", x, axes),
    "ReduceMean": mean,
    "ReduceSumSquare": lambda b, x, axes: b.reduce("sum", x * x, axes),
    "ReduceL1": l1_norm,
    "ReduceL2": l2_norm,
}


def with_bias(b: Builder, x: Value, bias: Value | None, axis: int = 1) -> Value:
    return x if bias is None else x + b.along(bias, axis, x.rank)


def scale_and_shift(
    b: Builder, x: Value, scale: Value | None, shift: Value | None, axis: int
) -> Value:
    return with_bias(b, x if scale is None else x * b.along(scale, axis, x.rank), shift, axis)


@widening_halves
def batch_norm(
    b: Builder, x: Value, statistics: Sequence[Value], epsilon: float, axis: int
) -> Value:
    """`statistics` are the gain, bias, mean and variance. Constant ones fold to two vectors."""
    gain, bias, running_mean, variance = statistics
    scale = gain / b.sqrt(variance + epsilon)
    return scale_and_shift(b, x, scale, bias - running_mean * scale, axis)


def neighbourhood_sum(b: Builder, x: Value, size: int, axis: int) -> Value:
    """Adds up `size` neighbours along an axis, with zeros beyond its ends."""
    padded = b.pad_axis(x, axis, (size - 1) // 2, size // 2)
    return total(b.slice(padded, axis, start, start + x.shape[axis]) for start in unrolled(size))


def centered(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """`x` less its mean, and the mean. A second pass finds what rounding took from the first."""
    offsets = x - (estimate := mean(b, x, axes))
    correction = mean(b, offsets, axes)
    return offsets - correction, b.select(is_nan(b, correction), estimate, estimate + correction)


@widening_halves
def standardize(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`x` with zero mean and unit variance over `axes`, then its mean and its deviation."""
    offsets, center = centered(b, x, axes)
    deviation = root_mean_square(b, offsets, axes, epsilon)
    first = x.rank - len(axes)
    if not axes or [normalize_axis(axis, x.rank) for axis in axes] != [*range(first, x.rank)]:
        return offsets / deviation, center, deviation
    rows = b.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))
    return b.reshape(b.emit(ops.LayerNorm(rows, epsilon)), x.shape), center, deviation


@widening_halves
def softmax(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if len(axes) == 1:
        return b.softmax(x, axes[0])
    powers = b.exp(x - b.reduce("max", x, axes))
    return powers / b.reduce("sum", powers, axes)


@widening_halves
def log_softmax(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """A peak's 1 stays out of the sum, where it would swallow the rest of a confident choice."""
    shifted = x - b.reduce("max", x, axes)
    is_peak = b.equal(shifted, 0)
    rest = b.reduce("sum", b.select(is_peak, 0, b.exp(shifted)), axes)
    return shifted - log1p(b, b.reduce("sum", b.cast(is_peak, x.dtype), axes) - 1 + rest)


def extreme_position(b: Builder, x: Value, axes: Sequence[int], *, largest: bool) -> Value:
    """The first extreme's row-major int64 position among `axes`, which stay with size 1."""
    searched = sorted(normalize_axis(axis, x.rank) for axis in axes)
    kept = [axis for axis in range(x.rank) if axis not in searched]
    count = math.prod(x.shape[axis] for axis in searched)
    rows = b.reshape(b.transpose(x, kept + searched), (*(x.shape[axis] for axis in kept), count))
    best = b.emit(ops.TopK(rows, len(kept), 1, largest))
    return b.reshape(best, (1 if axis in searched else n for axis, n in enumerate(x.shape)))


@widening_halves
def log_sum_exp(b: Builder, x: Value, axes: Sequence[int], *, keep: bool) -> Value:
    peak = b.reduce("max", x, axes)
    peak = b.select(b.abs(peak) < math.inf, peak, 0)
    logarithm = b.log(b.reduce("sum", b.exp(x - peak), axes, keep=keep))
    return logarithm + b.reshape(peak, logarithm.shape)


def group_norm(b: Builder, x: Value, groups: int, epsilon: float) -> Value:
    """Standardizes each group of channels of each channels-first image."""
    fits = x.rank >= 2 and groups > 0 and x.shape[1] % groups == 0
    require(fits, f"the channels of {x} do not form {groups} groups")
    grouped = b.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return b.reshape(standardize(b, grouped, [2], epsilon)[0], x.shape)
