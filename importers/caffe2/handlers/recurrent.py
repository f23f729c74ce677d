"""Recurrent networks, and the units of their step nets."""

from collections import ChainMap
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.caffe2.blobs import Blob, plain
from netkiln.importers.caffe2.indices import integers, row_count
from netkiln.importers.caffe2.interpreter import run_nested
from netkiln.importers.caffe2.net import RecurrentNetwork
from netkiln.importers.caffe2.node import Node
from netkiln.importers.caffe2.registry import handles
from netkiln.importers.looping import Step, loop
from netkiln.support import quoted, require


def _gates(node: Node, position: int, count: int) -> Value:
    """The state before them is [1, batch, width]."""
    state, gates = node.input(position - 1, rank=3), node.input(position)
    shape = 1, state.shape[1], count * state.shape[2]
    common_shape(gates.shape, shape, f"{gates} are not {count} gates for one step of {state}")
    return gates


def _unless_ended(b: Builder, node: Node, *after: Value) -> list[Value]:
    """A sequence past its length keeps its states, or drops them. The gates follow the states."""
    if not node.flag("sequence_lengths", default=True):
        return list(after)
    lengths, time = (integers(b, node, len(after) + at) for at in (1, 2))
    require(lengths.size == after[0].shape[1], f"expected a length for each row of {after[0]}")
    goes_on = b.reshape(time, []) < b.along(lengths, 1, 3)
    drops = node.flag("drop_states")
    return [b.select(goes_on, x, 0 if drops else node.input(at)) for at, x in enumerate(after)]


@handles("LSTMUnit")
def lstm_unit(b: Builder, node: Node) -> list[Value]:
    gates, memory = _gates(node, 2, 4), node.input(1)
    if bias := node.float("forget_bias", 0):
        gates += np.repeat([0, bias, 0, 0], memory.shape[2])
    return _unless_ended(b, node, *c.Cell(b, "ifoc").lstm(gates, memory))


@handles("GRUUnit")
def gru_unit(b: Builder, node: Node) -> list[Value]:
    """The step net has already applied the reset gate."""
    _, update, candidate = c.split_evenly(b, _gates(node, 1, 3), 2, 3)
    keep = c.sigmoid(b, update)
    return _unless_ended(b, node, node.input(0) * keep + b.tanh(candidate) * (1 - keep))


class _Link(NamedTuple):
    """At step t, the step net's `blob` is `window` rows of a sequence, from `t + offset`."""

    blob: str
    sequence: str
    offset: int
    window: int


def _links(node: Node) -> list[_Link]:
    blobs, sequences = map(node.operator.names, ("link_internal", "link_external"))
    offsets, windows = node.ints("link_offset", []), node.ints("link_window", [1] * len(blobs))
    are_even = len(blobs) == len(sequences) == len(offsets) == len(windows)
    require(are_even, "the lists of its links differ in length")
    require(min(offsets, default=0) >= 0 < min(windows, default=1), "a link is out of range")
    return list(map(_Link, blobs, sequences, offsets, windows))


def _initial_states(b: Builder, node: Node, batch: int) -> dict[str, Value]:
    """Each is [rows, batch, width]. It starts a sequence, to which every step adds a row."""
    names = node.operator.names("recurrent_states")
    places = node.ints("initial_recurrent_state_ids", [])
    require(len(names) == len(places) and min(places, default=0) >= 0, "each state needs an input")
    states = {}
    for name, x in zip(names, map(node.input, places), strict=True):
        require(1 <= x.rank <= 3, problem := f"{x} is no state for a batch of {batch}")
        require(x.rank == 1 or x.shape[-2] == batch, problem)
        states[name] = b.broadcast(x, (x.shape[0] if x.rank == 3 else 1, batch, x.shape[-1]))
    return states


class _Alias(NamedTuple):
    """An output: the rows of a state's sequence from `offset`, which may count from the end."""

    blob: str
    state: str
    offset: int


def _aliases(node: Node, states: dict[str, Value]) -> list[_Alias]:
    """Those that are needed."""
    blobs, sources = map(node.operator.names, ("alias_dst", "alias_src"))
    offsets = node.ints("alias_offset", [])
    require(len(blobs) == len(sources) == len(offsets), "the lists of its aliases differ in length")
    require(states.keys() >= set(sources), "an alias must be of a recurrent state")
    aliases = map(_Alias, blobs, sources, offsets)
    return [alias for alias in aliases if alias.blob in node.operator.results]


def _writers(op: RecurrentNetwork, links: list[_Link], states: dict[str, Value]) -> list[_Link]:
    """For each state, the link by which a step adds its row. A step may change nothing else."""
    written = op.nets["step_net"].written()
    adding = {
        link.sequence: link
        for link in links
        if link.sequence in states
        and (link.offset, link.window) == (row_count(states[link.sequence]), 1)
    }
    unwritten = [name for name in states if name not in adding or adding[name].blob not in written]
    require(not unwritten, f"its step net does not write the next row of {quoted(unwritten)}")
    shared = {*op.reads, *(link.blob for link in links if link not in adding.values())}
    require(not shared & written, f"its step net overwrites {quoted(sorted(shared & written))}")
    return [adding[name] for name in states]


def _window(b: Builder, node: Node, link: _Link, time: Value, steps: int) -> Value:
    """What a step sees of a sequence in the workspace."""
    require(link.sequence in node.workspace, f"nothing has written {link.sequence!r}")
    sequence = plain(node.workspace[link.sequence], link.sequence)
    fits = steps + link.offset + link.window - 1 <= row_count(sequence)
    require(fits, f"{link.sequence!r} is too short for {steps} steps")
    if (link.offset, link.window) == (0, 1):
        return b.unsqueeze(b.gather(sequence, time), 0)
    return b.gather(sequence, time + link.offset + b.iota(link.window))


def _rows_from(b: Builder, x: Value, start: int) -> Value:
    return b.slice(x, 0, start + x.shape[0] * (start < 0), x.shape[0])


@handles("RecurrentNetwork")
def recurrent_network(b: Builder, node: Node) -> dict[str, Blob]:
    """The loop carries each state's latest rows, and stacks them only for an alias of more."""
    op, x, links = node.operator, node.input(0), _links(node)
    assert isinstance(op, RecurrentNetwork)
    require(x.rank >= 2, f"{x} is no batch of sequences")
    steps, initial = x.shape[0], _initial_states(b, node, x.shape[1])
    require(steps > 0, f"the sequences {x} are empty")
    writers, aliases = _writers(op, links, initial), _aliases(node, initial)
    stacked = sorted({alias.state for alias in aliases if alias.offset != -1})

    def step(time: Value, before: list[Value]) -> Step:
        states = dict(zip(initial, before, strict=True))
        own: dict[str, Blob] = {op.timestep: b.reshape(b.cast(time, np.int32), [1])}
        for link in links:
            if link.sequence not in states:
                own[link.blob] = _window(b, node, link, time, steps)
            elif link not in writers:
                own[link.blob] = b.slice(
                    states[link.sequence], 0, link.offset, link.offset + link.window
                )
        written, rows = run_nested(b, node, "step_net", ChainMap(own, node.workspace)), {}
        for blob, name, *_ in writers:
            require(blob in written, f"its step net does not write {blob!r}")
            rows[name] = b.reshape(plain(written[blob], blob), states[name].shape[1:])
            states[name] = b.concat([_rows_from(b, states[name], 1), b.unsqueeze(rows[name], 0)], 0)
        return Step(list(states.values()), [rows[name] for name in stacked])

    carried, stacks = loop(b, step, list(initial.values()), count=steps)
    last, added = dict(zip(initial, carried, strict=True)), dict(zip(stacked, stacks, strict=True))

    def rows_of(state: str, offset: int) -> Value:
        if offset == -1:
            return _rows_from(b, last[state], offset)
        if offset >= (given := initial[state].shape[0]):
            return _rows_from(b, added[state], offset - given)
        return _rows_from(b, b.concat([initial[state], added[state]], 0), offset)

    return {alias.blob: rows_of(alias.state, alias.offset) for alias in aliases}
