"""Functions that are no ops of the dialect, composed once for every importer."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from netkiln.dialect import Builder, Value


def total(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, values)


def relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, low=0) if x.dtype.kind == "f" else b.maximum(x, 0)


def sigmoid(b: Builder, x: Value) -> Value:
    return 1 / (1 + b.exp(-x))


def mean(b: Builder, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
    axes = tuple(axes)
    sums = b.reduce("sum", x, axes, keep=keep)
    return sums / math.prod(x.shape[axis] for axis in axes)


def scale_and_shift(b: Builder, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    return x * b.along(scale, axis, x.rank) + b.along(shift, axis, x.rank)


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
    return total(b.slice(padded, axis, start, start + x.shape[axis]) for start in range(size))


def channel_shuffle(b: Builder, x: Value, groups: int, axis: int) -> Value:
    """A gather, because unlike a reshape that can inherit any layout."""
    return b.gather(x, np.arange(x.shape[axis]).reshape(groups, -1).T.ravel(), axis)
