"""Packed sequences."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.aten.builder import AtenBuilder, origin
from netkiln.importers.aten.handlers.recurrent import layers
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions.selection import measured
from netkiln.support import maximum, require
from netkiln.support.sizes import indicator


def _batch(b: Builder, batch_sizes: Value) -> int:
    require(batch_sizes.rank == 1, f"{batch_sizes} is no vector of batch sizes")
    return measured(b, origin(c.pick(b, batch_sizes, 0, 0)))


def _presence(b: Builder, batch_sizes: Value, batch: int) -> Value:
    """Of each sequence at each time, as [time, batch]."""
    return b.iota(batch) < b.unsqueeze(batch_sizes, 1)


def _lengths(b: Builder, is_present: Value) -> Value:
    return b.reduce("sum", b.cast(is_present, np.int64), [0], keep=False)


def _packed(b: Builder, padded: Value, is_present: Value, count: int) -> Value:
    rows = b.reshape(padded, (is_present.size, *padded.shape[2:]))
    return b.gather(rows, b.emit(ops.Nonzero(b.reshape(is_present, [is_present.size]), count)))


def _padded(b: Builder, data: Value, is_present: Value, fill: float) -> Value:
    passed = b.cumsum(b.cast(b.reshape(is_present, [is_present.size]), np.int64))
    rows = b.gather(data, b.reshape(passed - 1, is_present.shape))
    mask = b.reshape(is_present, is_present.shape + (1,) * (data.rank - 1))
    return b.select(mask, rows, b.cast(b.constant(fill), data.dtype))


@handles("_pack_padded_sequence", widens_halves=False)
def pack(b: Builder, x: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    """The rows of all sequences in the order of time, and how many there are at each time."""
    require(x.rank >= 2, f"{x} is no batch of sequences")
    x, lengths = b.move_axis(x, 0, 1) if batch_first else x, b.cast(lengths, np.int64)
    steps, batch = x.shape[:2]
    common_shape(lengths.shape, (batch,), f"{lengths} are not the lengths of {batch} sequences")
    fits = (lengths > 0) & (lengths <= steps) & (lengths <= b.gather(lengths, b.iota(batch) - 1))
    lengths = b.check(lengths, fits, f"the lengths must be from 1 to {steps}, the longest first")
    is_present = b.unsqueeze(b.iota(steps), 1) < lengths
    longest = measured(b, c.pick(b, lengths, 0, 0), steps)
    count = measured(b, b.reduce("sum", lengths, [0]), steps * batch)
    sizes = b.reduce("sum", b.cast(is_present, np.int64), [1], keep=False)
    # The first is spelled out, since the layers take their batch from it.
    later = b.slice(sizes, 0, 1, longest)
    return _packed(b, x, is_present, count), b.concat([b.constant([batch], np.int64), later], 0)


@handles("_pad_packed_sequence", widens_halves=False)
def pad(
    b: Builder, data: Value, batch_sizes: Value, batch_first: bool, fill: float, total_length: int
) -> tuple[Value, Value]:
    """Unless the total length is positive, the result is as long as the longest sequence."""
    batch, longest = _batch(b, batch_sizes), batch_sizes.size
    steps = maximum(total_length, 0) + longest * indicator(total_length <= 0)
    require(steps >= longest, f"a sequence is longer than the total length of {total_length}")
    is_present = _presence(b, b.pad_axis(batch_sizes, 0, 0, steps - longest), batch)
    padded = _padded(b, data, is_present, fill)
    return b.move_axis(padded, 0, 1) if batch_first else padded, _lengths(b, is_present)


@handles("lstm gru rnn_tanh rnn_relu")
def packed_layers(
    b: AtenBuilder,
    data: Value,
    batch_sizes: Value,
    state: Value | list[Value],
    parameters: list[Value],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
) -> tuple[Value, ...]:
    is_present = _presence(b, batch_sizes, _batch(b, batch_sizes))
    x, lengths = _padded(b, data, is_present, 0), _lengths(b, is_present)
    settings = has_biases, depth, dropout, is_training, is_bidirectional
    y, *last = layers(b, x, state, parameters, *settings, batch_first=False, lengths=lengths)
    return _packed(b, y, is_present, data.shape[0]), *last
