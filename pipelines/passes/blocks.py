"""Keeps weights in blocks packed until the product or the look-up that reads them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.blocks import Blocks, block_for
from netkiln.dialect.ops.checks import with_size
from netkiln.pipelines.patterns import Patterns
from netkiln.support import bits_of, is_fixed

MOVING_BLOCKS: Patterns[Builder] = Patterns()
FORMING_BLOCKS: Patterns[Builder] = Patterns()

LEAST_DEPTH = 16  # below it, the scales and the padding take what the codes save
_LONG_BLOCK = 128


@MOVING_BLOCKS.on(ops.Transpose, ops.LayoutTransform)
def transpose_codes(b: Builder, op: ops.Transpose | ops.LayoutTransform) -> Value | None:
    blocks, order = op.input.producer, op.permutation
    if not isinstance(blocks, ops.DequantizeBlocks) or not order:
        return None
    return _moved(b, blocks, lambda x: b.transpose(x, order), axis=order.index(blocks.axis))


@MOVING_BLOCKS.on(ops.Reshape)
def reshape_codes(b: Builder, op: ops.Reshape) -> Value | None:
    """Each block must stay a run along one axis."""
    blocks = op.input.producer
    if not isinstance(blocks, ops.DequantizeBlocks) or not is_fixed(*op.shape, op.input.size):
        return None
    stride = math.prod(op.input.shape[blocks.axis + 1 :])
    for axis, length in enumerate(op.shape):
        are_whole = length % blocks.block == blocks.length % blocks.block == 0
        if (are_whole or length == blocks.length) and math.prod(op.shape[axis + 1 :]) == stride:
            shape = with_size(op.shape, axis, -1)
            return _moved(b, blocks, lambda x, to=shape: b.reshape(x, to), axis=axis, length=length)
    return None


@MOVING_BLOCKS.on(ops.Gather)
def look_up_codes(b: Builder, op: ops.Gather) -> Value | None:
    """Only what is looked up gets decoded."""
    blocks = op.table.producer
    if not isinstance(blocks, ops.DequantizeBlocks) or op.axis == blocks.axis:
        return None
    axis = blocks.axis + (op.indices.rank - 1) * (blocks.axis > op.axis)
    return _moved(b, blocks, lambda x: b.emit(op.replace(table=x)), axis=axis)


@MOVING_BLOCKS.on(ops.Matmul)
def blocks_on_the_right(b: Builder, op: ops.Matmul) -> Value | None:
    return with_weights_on_the_right(b, op, lambda x: isinstance(x.producer, ops.DequantizeBlocks))


def with_weights_on_the_right(
    b: Builder, op: ops.Matmul, is_weight: Callable[[Value], bool]
) -> Value | None:
    """`W x` as `(xᵀ Wᵀ)ᵀ`, since kernels unpack only their second factor."""
    weights = spread.input if isinstance(spread := op.lhs.producer, ops.Broadcast) else op.lhs
    is_bare = len(op.operands) == 2 and op.clamp == ops.UNBOUNDED
    is_matrix = weights.shape[-2:] == op.lhs.shape[-2:] and set(weights.shape[:-2]) <= {1}
    if not is_bare or not is_matrix or not is_weight(weights) or is_weight(op.rhs):
        return None
    matrix = b.move_axis(_past_blocks(b, b.reshape(weights, weights.shape[-2:])), 0, 1)
    columns = b.broadcast(op.rhs, (*op.lhs.shape[:-2], *op.rhs.shape[-2:]))
    return b.move_axis(b.matmul(b.move_axis(columns, -1, -2), _past_blocks(b, matrix)), -1, -2)


def _past_blocks(b: Builder, value: Value) -> Value:
    moved = value.producer and MOVING_BLOCKS.replacement(b, value.producer)
    return moved[0] if moved else value


def _moved(
    b: Builder, op: ops.DequantizeBlocks, move: Callable[..., Value], **changes: Any
) -> Value:
    return b.emit(op.replace(**{name: move(x) for name, x in op.operands.items()}, **changes))


@FORMING_BLOCKS.on(ops.Conv, ops.Matmul)
def stored_codes_in_blocks(b: Builder, op: ops.Conv | ops.Matmul) -> Value | None:
    """For a product of floats with codes whose scale is the same along the depth."""
    decoding, axis = op.factors[1].producer, op.depth_axis
    if not isinstance(decoding, ops.Dequantize) or bits_of(decoding.input.dtype) > 8:
        return None
    codes, scale, zero = (x.constant for x in decoding.operands.values())
    if codes is None or scale is None or zero is None or codes.shape != op.factors[1].shape:
        return None
    depth = codes.shape[axis]
    if depth < LEAST_DEPTH or any(x.ndim and x.shape[axis] > 1 for x in (scale, zero)):
        return None
    block = block_for(depth, _LONG_BLOCK)
    scales = np.broadcast_to(scale, with_size(codes.shape, axis, -(-depth // block)))
    weights = Blocks.of_bytes(codes, scales, zero, axis, block).emit(b)
    return b.emit(op.with_factors(op.factors[0], weights))
