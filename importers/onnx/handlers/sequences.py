"""Sequences and optional values."""

from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import integers, known_integer, rows_like
from netkiln.importers.onnx.data import Absent, Datum, Listed, Stacked, Tensors
from netkiln.importers.onnx.registry import handles
from netkiln.support import DType, NetkilnError, is_fixed, minimum, require, require_all
from netkiln.support.limits import unrolled
from netkiln.support.sizes import indicator


@handles("SequenceEmpty")
def sequence_empty(b: Builder, *, dtype: DType | None = None) -> Listed:
    return Listed((), dtype or np.dtype(np.float32))


@handles("SequenceConstruct", widens_halves=False)
def sequence_construct(b: Builder, *items: Value) -> Listed:
    return Listed(items, items[0].dtype)


def _length(sequence: Tensors) -> int:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.rows.shape[0]


@handles("SequenceLength")
def sequence_length(b: Builder, sequence: Tensors) -> Value:
    return b.constant(_length(sequence), np.int64)


def _from_start(position: int, length: int, last: int) -> int:
    problem = f"the position {position} is outside a sequence of {length}"
    require_all([position >= -length, position <= last], problem)
    return position + length * indicator(position < 0)


@handles("SequenceAt")
def sequence_at(b: Builder, sequence: Tensors, position: Value) -> Value:
    length, known = _length(sequence), known_integer(position)
    if isinstance(sequence, Listed) and known is not None and is_fixed(known):
        return sequence.items[_from_start(known, length, length - 1)]
    return b.gather(sequence.stacked(b), c.checked_indices(b, b.reshape(position, ()), length))


@handles("SequenceInsert", widens_halves=False)
def sequence_insert(
    b: Builder, sequence: Tensors, x: Value, position: int | None = None
) -> Tensors:
    length = _length(sequence)
    at = length if position is None else _from_start(position, length, length)
    if isinstance(sequence, Listed) and is_fixed(at):
        return Listed((*sequence.items[:at], x, *sequence.items[at:]), x.dtype)
    rows = rows_like(b, sequence.stacked(b), x)
    parts = b.slice(rows, 0, 0, at), b.unsqueeze(x, 0), b.slice(rows, 0, at, length)
    return Stacked(b.concat(parts, 0))


@handles("SequenceErase")
def sequence_erase(b: Builder, sequence: Tensors, position: int = -1) -> Tensors:
    length = _length(sequence)
    at = _from_start(position, length, length - 1)
    if isinstance(sequence, Listed) and is_fixed(at):
        return Listed((*sequence.items[:at], *sequence.items[at + 1 :]), sequence.dtype)
    rows = sequence.stacked(b)
    return Stacked(b.concat([b.slice(rows, 0, 0, at), b.slice(rows, 0, at + 1, length)], 0))


@handles("SplitToSequence", widens_halves=False)
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> Tensors:
    extent = x.shape[axis := normalize_axis(axis, x.rank)]
    if split is None:
        return Stacked(b.move_axis(b.unsqueeze(x, axis + 1) if keepdims else x, axis, 0))
    sizes = integers(b, split, signed=False)
    if not split.rank:
        require((each := sizes[0]) > 0, "a piece cannot be empty")
        sizes = [minimum(each, extent - at * each) for at in unrolled(-(-extent // each))]
    return Listed(tuple(c.split(b, x, axis, sizes)), x.dtype)


@handles("ConcatFromSequence")
def concat_from_sequence(b: Builder, sequence: Tensors, *, axis: int, new_axis: int) -> Value:
    if isinstance(sequence, Listed):
        return (b.stack if new_axis else b.concat)(sequence.items, axis)
    rows = sequence.rows
    require(rows.shape[0] > 0, "there is nothing to concatenate")
    if new_axis:
        return b.move_axis(rows, 0, axis)
    count, *shape = rows.shape
    axis = normalize_axis(axis, len(shape))
    return b.reshape(b.move_axis(rows, 0, axis), with_size(tuple(shape), axis, count * shape[axis]))


@handles("Optional", widens_halves=False)
def optional(b: Builder, x: Datum | None = None, *, type: Any = None) -> Datum:
    return Absent() if x is None else x


@handles("OptionalHasElement", widens_halves=False)
def has_element(b: Builder, x: Datum | None = None) -> Value:
    return b.constant(x is not None and not isinstance(x, Absent))


@handles("OptionalGetElement", widens_halves=False)
def get_element(b: Builder, x: Datum) -> Datum:
    if isinstance(x, Absent):
        raise NetkilnError("the optional value is empty")
    return x
