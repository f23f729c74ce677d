"""What the back ends' products of codes have in common."""

import numpy as np

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.pipelines.fusion.selection import Quantized
from netkiln.support import Array


def centered_bytes(op: Quantized) -> Array | None:
    """The weights less their zero points, if that is known and fits in int8."""
    _, weights = op.operands.values()
    if weights.constant is None:
        return None
    centered = weights.constant - np.array(op.weight_zero_points, np.int16)
    return narrow if ((narrow := centered.astype(np.int8)) == centered).all() else None


def in_whole_steps(
    b: Builder, op: Quantized, input: Value, weights: Value, zero: int, depth: int
) -> Quantized:
    """The op on other operands, whose channels are padded for an instruction of `depth` terms."""
    operands = (
        padded_channels(b, op, input, -weights.shape[-2] % depth, zero),
        b.pad_axis(weights, -2, 0, -weights.shape[-2] % depth),
    )
    return op.replace(**dict(zip(op.operands, operands, strict=True)), input_zero_point=zero)


def padded_channels(b: Builder, op: Op, input: Value, count: int, fill: int = 0) -> Value:
    """A product's input, with so many more channels in each group."""
    groups = op.groups if isinstance(op, ops.Filtered) else 1
    grouped = b.reshape(input, (*input.shape[:-1], groups, input.shape[-1] // groups))
    padded = b.pad_axis(grouped, -1, 0, count, fill)
    return b.reshape(padded, (*input.shape[:-1], groups * padded.shape[-1]))
