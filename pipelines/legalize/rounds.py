"""Long reductions in rounds, each of which combines one block of terms.

This is the blocked summation of summation.py, on tensors, so that IREE still vectorizes it.
"""

import math

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.pipelines.emit.summation import BLOCK
from netkiln.support import is_fixed
from netkiln.support.dtypes import accumulator_dtype

_LANES = 16, 8, 4


def reduce_in_rounds(b: Builder, op: ops.Reduce) -> Value | None:
    terms = math.prod(op.input.shape[axis] for axis in op.axes)
    if not is_fixed(terms) or terms <= BLOCK:
        return None
    x, axes = _with_merged_axes(b, b.cast(op.input, accumulator_dtype(op.input.dtype)), op.axes)
    for axis in axes:
        while x.shape[axis] > BLOCK:
            x = _one_round(b, op.kind, x, axis)
        x = b.reduce(op.kind, x, [axis])
    return b.reshape(b.cast(x, op.input.dtype), op.infer().shape)


def _with_merged_axes(b: Builder, x: Value, axes: tuple[int, ...]) -> tuple[Value, list[int]]:
    shape, merged = list[int](), list[int]()
    for axis, extent in enumerate(x.shape):
        if axis in axes and axis - 1 in axes:
            shape[-1] *= extent
        else:
            merged += [len(shape)] * (axis in axes)
            shape.append(extent)
    return b.reshape(x, shape), merged


def _one_round(b: Builder, kind: ops.Reduction, x: Value, axis: int) -> Value:
    """Along the innermost axis, each lane of a vector has a block of its own.

    The terms that fill no block wait for the next round.
    """
    extent, is_innermost = x.shape[axis], math.prod(x.shape[axis + 1 :]) == 1
    lanes = next((n for n in _LANES if extent % n == 0), _LANES[0]) if is_innermost else 1
    fewest = math.ceil(extent / (BLOCK * lanes))
    blocks = next((n for n in range(fewest, 4 * fewest) if extent % (n * lanes) == 0), fewest)
    length = extent // (blocks * lanes)
    whole = b.slice(x, axis, 0, blocks * length * lanes)
    partial = b.reduce(
        kind, b.reshape(whole, with_size(x.shape, axis, blocks, length, lanes)), [axis + 1]
    )
    rest = b.slice(x, axis, whole.shape[axis], extent)
    return b.concat([b.reshape(partial, with_size(x.shape, axis, blocks * lanes)), rest], axis)
