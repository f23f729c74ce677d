"""Functions that are no ops of the dialect, composed once for every importer."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from netkiln._errors import require
from netkiln._specs import Shape
from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import with_size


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


def softplus(b: Builder, x: Value) -> Value:
    """`log(1 + exp(x))`, in a form that does not overflow."""
    return relu(b, x) + b.log1p(b.exp(-b.abs(x)))


def leaky_relu(b: Builder, x: Value, slope: Value | float) -> Value:
    return b.select(x < 0, x * slope, x)


def elu(b: Builder, x: Value, alpha: float) -> Value:
    return b.select(x < 0, alpha * (b.exp(x) - 1), x)


def gelu(b: Builder, x: Value, *, tanh: bool = False) -> Value:
    if tanh:
        return 0.5 * x * (1 + b.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + b.erf(x * math.sqrt(0.5)))


def sign(b: Builder, x: Value) -> Value:
    return b.cast(x > 0, x.dtype) - b.cast(x < 0, x.dtype)


def floor_mod(b: Builder, x: Value, divisor: Value | int) -> Value:
    """The integer remainder with the divisor's sign."""
    x, divisor = b.aligned(x, divisor)
    rest = b.rem(x, divisor)
    return b.select(b.not_equal(rest, 0) & b.not_equal(rest < 0, divisor < 0), rest + divisor, rest)


def standardize(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`x` with zero mean and unit variance over `axes`, then its mean and its deviation."""
    center = mean(b, x, axes)
    offsets = x - center
    deviation = b.sqrt(mean(b, offsets * offsets, axes) + epsilon)
    return offsets / deviation, center, deviation


def positions(b: Builder, x: Value, axis: int) -> Value:
    """Each element's int64 position along an axis, shaped to broadcast against `x`."""
    return b.along(b.constant(np.arange(x.shape[axis]), np.int64), axis, x.rank)


def flat_positions(b: Builder, indices: Value, axis: int, shape: Shape) -> Value:
    """Turns int64 positions along one axis of `shape` into positions in the flattened tensor."""
    coordinates = (indices if at == axis else positions(b, indices, at) for at in range(len(shape)))
    return total(c * math.prod(shape[at + 1 :]) for at, c in enumerate(coordinates))


def gather_batched(b: Builder, table: Value, indices: Value, axis: int) -> Value:
    """A gather in which the axes before `axis` are shared by the table and its int64 indices."""
    batch, extent = table.shape[:axis], table.shape[axis]
    require(indices.shape[:axis] == batch, f"{indices} and {table} differ before axis {axis}")
    firsts = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.rank - axis)) * extent
    rows = b.reshape(table, (math.prod(batch) * extent, *table.shape[axis + 1 :]))
    return b.gather(rows, indices + firsts)


def tile(b: Builder, x: Value, times: int, axis: int) -> Value:
    repeated = b.broadcast(b.unsqueeze(x, axis), with_size(x.shape, axis, times, x.shape[axis]))
    return b.reshape(repeated, with_size(x.shape, axis, times * x.shape[axis]))
