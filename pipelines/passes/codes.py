"""Moves 8-bit codes rather than the floats that they stand for.

Stored codes are then transposed and packed at compile time, and stay 8-bit in the artifact. A
product finds its operands' `dequantize` right in front of it.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.pipelines.passes.blocks import MOVING_BLOCKS
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, bits_of, is_fixed, maximum, possibly, provably

CODES = Patterns(MOVING_BLOCKS)

Movement: TypeAlias = ops.Reshape | ops.Transpose | ops.LayoutTransform | ops.Slice
Move: TypeAlias = Callable[[Value], Value]

_LEAST_SCALE = 1e-30  # the multiples of a usual scale neither overflow nor lose digits


def sink_dequantize(program: Program) -> None:
    CODES.apply_once(program)


@CODES.on(ops.Reshape, ops.Transpose, ops.LayoutTransform, ops.Slice)
def move_codes(b: Builder, op: Movement) -> Value | None:
    if not _is_decoded(op.input) or not (
        is_fixed(op.input.size, op.infer().size) or _is_uniform(op.input)
    ):
        return None
    return _decode_again(
        b,
        op.input,
        lambda codes: b.emit(op.replace(input=codes)),
        lambda parameter: b.constant(_moved_parameter(op, parameter)),
    )


@CODES.on(ops.Pool)
def pool_codes(b: Builder, op: ops.Pool) -> Value | None:
    """The largest code stands for the largest float."""
    decoding = op.input.producer
    if op.kind != "max" or not isinstance(decoding, ops.Dequantize) or not _is_decoded(op.input):
        return None
    is_uniform = decoding.scale.size == decoding.zero_point.size == 1
    if not is_uniform or not np.asarray(decoding.scale.constant) > 0 or not sees_image(op):
        return None
    return b.emit(decoding.replace(input=b.emit(op.replace(input=decoding.input))))


def sees_image(op: ops.Pool) -> bool:
    """Whether the window does at each position, and never padding alone."""
    if is_fixed(*op.input_sizes[1:-1]):
        return bool(op.cell_counts().all())
    pads = (maximum(axis.before, axis.after) < axis.size for axis in op.window.axes)
    return not op.window.dilations and all(map(provably, pads))


@CODES.on(ops.Gather)
def look_up_codes(b: Builder, op: ops.Gather) -> Value | None:
    """Only the rows that are looked up get decoded."""

    def rows(table: Value) -> Value:
        return b.emit(op.replace(table=table))

    def parameter_rows(parameter: Value) -> Value:
        if parameter.size == 1:
            return b.reshape(parameter, ())
        if parameter.shape[op.axis] > 1:
            return rows(parameter)
        return b.reshape(parameter, with_size(parameter.shape, op.axis, *[1] * op.indices.rank))

    return _decode_again(b, op.table, rows, parameter_rows) if _is_decoded(op.table) else None


@CODES.on(ops.Quantize)
def encode_before_moving(b: Builder, op: ops.Quantize) -> Value | None:
    """Quantizers leave slices, concatenations and resizing between a decoding and an encoding."""
    is_uniform = op.scale.rank == op.zero_point.rank == 0
    return _encoded(b, op, op.input) if is_uniform and _saves_floats(op, op.input) else None


def _moved(value: Value) -> dict[str, Value]:
    """The operands whose elements make up the value, if it is needed for nothing else."""
    match value.producer if value.has_one_use else None:
        case ops.Concat(lhs, rhs):
            return {"lhs": lhs, "rhs": rhs}
        case ops.Slice(input):
            return {"input": input}
        case ops.Gather(table):
            return {"table": table}
    return {}


def _saves_floats(op: ops.Quantize, value: Value) -> bool:
    parts = _moved(value).values()
    joins_codes = len(parts) > 1 and any(isinstance(x.producer, ops.Dequantize) for x in parts)
    return joins_codes or _undoes(op, value.producer) or any(_saves_floats(op, x) for x in parts)


def _encoded(b: Builder, op: ops.Quantize, value: Value) -> Value:
    source = value.producer
    if isinstance(source, ops.Dequantize) and _undoes(op, source):
        return source.input
    if source is None or not _saves_floats(op, value):
        return b.emit(op.replace(input=value))
    return b.emit(source.replace(**{name: _encoded(b, op, x) for name, x in _moved(value).items()}))


def _undoes(op: ops.Quantize, other: Op | None) -> bool:
    if not isinstance(other, ops.Dequantize) or other.input.dtype != op.zero_point.dtype:
        return False
    known = [x.constant for x in (op.scale, op.zero_point, other.scale, other.zero_point)]
    numbers = [x.item() for x in known if x is not None and x.size == 1]
    are_same = len(numbers) == len(known) and numbers[:2] == numbers[2:]
    is_byte = bits_of(other.input.dtype) == 8
    return are_same and is_byte and _LEAST_SCALE < numbers[0] < 1 / _LEAST_SCALE


def _is_decoded(value: Value) -> bool:
    """Whether a value comes from codes by constant scales, zero points and perhaps an offset."""
    match value.producer:
        case ops.Add(decoded, offset) if isinstance(decoded.producer, ops.Dequantize):
            return decoded.shape == value.shape and _known(offset) and _is_decoded(decoded)
        case ops.Dequantize(codes, scale, zero) if bits_of(codes.dtype) == 8:
            worthwhile = _known(codes) or value.has_one_use
            return worthwhile and codes.shape == value.shape and _known(scale) and _known(zero)
    return False


def _is_uniform(decoded: Value) -> bool:
    op = decoded.producer
    return isinstance(op, ops.Dequantize) and op.scale.size == op.zero_point.size == 1


def _known(value: Value) -> bool:
    return value.constant is not None


def _decode_again(b: Builder, value: Value, of_codes: Move, of_parameter: Move) -> Value:
    op = value.producer
    if isinstance(op, ops.Add):
        return _decode_again(b, op.lhs, of_codes, of_parameter) + of_parameter(op.rhs)
    assert isinstance(op, ops.Dequantize)
    parameters = map(of_parameter, (op.scale, op.zero_point))
    return b.emit(ops.Dequantize(of_codes(op.input), *parameters))


def _moved_parameter(movement: Movement, parameter: Value) -> Array:
    """Where a blocked layout pads, the scales become 0, and so the decoded values do too."""
    assert parameter.constant is not None
    shape = movement.input.shape
    if parameter.size == 1 and possibly(movement.infer().size <= movement.input.size):
        return parameter.constant.reshape(())
    moved = movement.evaluate(np.broadcast_to(parameter.constant, shape))
    for axis in range(moved.ndim):
        if (moved == (first := moved.take([0], axis))).all():
            moved = first
    return moved
