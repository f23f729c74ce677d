"""Norms and attention, in float32 at least and with as few divisions as possible."""

import math

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.support.dtypes import accumulator_dtype


def _widened(b: Builder, x: Value) -> Value:
    return b.cast(x, accumulator_dtype(x.dtype))


@LOWERINGS.on(ops.LayerNorm)
def lower_layer_norm(b: Builder, op: ops.LayerNorm) -> Value:
    offsets = x = _widened(b, op.input)
    for _ in range(0 if op.keeps_mean else 2):  # again, for what rounding took from the mean
        offsets -= b.reduce("sum", offsets, [-1]) / x.shape[-1]
    variance = b.reduce("sum", offsets * offsets, [-1]) / x.shape[-1]
    y = offsets * (1 / b.sqrt(variance + op.epsilon))
    y = y if op.gain is None else y * _widened(b, op.gain)
    y = y if op.bias is None else y + _widened(b, op.bias)
    return b.cast(y, op.input.dtype)


@LOWERINGS.on(ops.GroupNorm)
def lower_group_norm(b: Builder, op: ops.GroupNorm) -> Value:
    x = b.move_axis(op.input, -1, 1)
    rows = b.reshape(x, (x.shape[0], op.groups, math.prod(x.shape[2:]) * (x.shape[1] // op.groups)))
    return b.move_axis(b.reshape(b.emit(ops.LayerNorm(rows, op.epsilon)), x.shape), 1, -1)


@LOWERINGS.on(ops.Attention)
def lower_attention(b: Builder, op: ops.Attention) -> Value:
    """Dividing the result rather than the weights saves a pass over the scores."""
    query, keys, values = (_widened(b, x) for x in (op.query, op.keys, op.values))
    scores = b.matmul(query, keys) * op.scale
    if op.mask is not None:
        mask = _widened(b, op.mask)
        scores = b.select(b.equal(mask, 0), scores, mask) if op.mask_replaces else scores + mask
    powers = b.exp(scores - b.reduce("max", scores, [-1]))
    totals = b.reduce("sum", powers, [-1])
    y = b.matmul(powers, values) * (1 / totals)
    y = b.select(b.equal(totals, totals), y, 0) if op.zeroes_nan else y
    return b.cast(y, op.query.dtype)
