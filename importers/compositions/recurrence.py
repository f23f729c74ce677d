"""Recurrent layers, as loops over time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.control import COUNTER
from netkiln.importers.compositions.cutting import split_evenly
from netkiln.importers.compositions.formulas import sigmoid
from netkiln.importers.compositions.products import linear
from netkiln.support import require

Activation: TypeAlias = Callable[[Value], Value]


@dataclass(frozen=True)
class Cell:
    """One direction of a recurrent layer. The defaults give the usual GRU and LSTM.

    `gates` names the blocks of rows in the weights, in their order: "h" for a plain RNN, the
    letters r (reset), z (update) and h for a GRU, and i, f, o and c for an LSTM.
    """

    b: Builder
    gates: str
    weight: Value | None = None  # for the last output; None if the model does that product itself
    bias: Value | None = None
    activations: Sequence[Activation] = ()  # of the gates, of the candidate, and of the memory
    clip: float = math.inf
    resets_late: bool = True  # after the product with the weights
    peepholes: Value | None = None  # for i, o and f
    couples: bool = False  # an LSTM forgets what it does not admit
    projection: Value | None = None

    def step(self, x: Value, state: Sequence[Value]) -> list[Value]:
        """The next state, whose first part is the output. `x` has been through its own weights."""
        assert self.weight is not None
        recalled = linear(self.b, state[0], self.weight, self.bias)
        if "z" in self.gates:
            return [self.gru(x, recalled, state[0])]
        if "c" in self.gates:
            return self.lstm(x + recalled, state[1])
        return [self._activated(0, x + recalled)]

    def gru(self, x: Value, product: Value, before: Value) -> Value:
        new, old = self._by_gate(x, -1), self._by_gate(product, -1)
        keep, reset = (self._activated(0, new[gate] + old[gate]) for gate in "zr")
        if self.resets_late:
            recalled = reset * old["h"]
        else:
            parts = (self._by_gate(x, 0)["h"] for x in (self.weight, self.bias) if x is not None)
            recalled = linear(self.b, reset * before, *parts)
        return (1 - keep) * self._activated(1, new["h"] + recalled) + keep * before

    def lstm(self, total: Value, memory: Value) -> list[Value]:
        sums = self._by_gate(total, -1)

        def gate(name: str, seen: Value) -> Value:
            if self.peepholes is None:
                return self._activated(0, sums[name])
            peephole = split_evenly(self.b, self.peepholes, 0, 3)["iof".index(name)]
            return self._activated(0, sums[name] + peephole * seen)

        admit = gate("i", memory)
        forget = 1 - admit if self.couples else gate("f", memory)
        memory = forget * memory + admit * self._activated(1, sums["c"])
        output = gate("o", memory) * self._activation(2)(memory)
        if self.projection is not None:
            output = linear(self.b, output, self.projection)
        return [output, memory]

    def _by_gate(self, x: Value, axis: int) -> dict[str, Value]:
        return dict(zip(self.gates, split_evenly(self.b, x, axis, len(self.gates)), strict=True))

    def _activation(self, role: int) -> Activation:
        return (self.activations or (partial(sigmoid, self.b), self.b.tanh, self.b.tanh))[role]

    def _activated(self, role: int, x: Value) -> Value:
        return self._activation(role)(self.b.clamp(x, -self.clip, self.clip))


def recur(
    cell: Cell,
    sequence: Value,
    state: Sequence[Value],
    *,
    reverse: bool,
    lengths: Value | None = None,
) -> tuple[Value, Sequence[Value]]:
    """Every output of a [time, batch, feature] sequence, and the last state.

    Beyond its length, a sequence keeps its state and gives zeros.
    """
    b = cell.b
    require(sequence.rank == 3, problem := f"{sequence} is no batch of sequences")
    require(sequence.shape[0] > 0, problem)
    steps, batch, _ = sequence.shape
    state = [b.broadcast(x, (batch, x.shape[-1])) for x in state]
    if lengths is not None:
        is_within = b.reshape(b.iota(steps), (steps, 1)) < b.cast(lengths, np.int64)
        running = b.reshape(b.cast(is_within, sequence.dtype), (steps, batch, 1))

    def step(time: Value, *before: Value) -> list[Value]:
        after = cell.step(b.gather(sequence, time), before)
        output = after[0]
        if lengths is not None:
            goes_on = b.gather(running, time) > 0
            after = [b.select(goes_on, *pair) for pair in zip(after, before, strict=True)]
            output = b.select(goes_on, output, 0)
        return [*(b.reshape(x, old.shape) for x, old in zip(after, before, strict=True)), output]

    body = b.region(step, COUNTER, *(x.spec for x in state))
    *last, outputs = b.emit_all(
        ops.Loop(b.constant(steps, COUNTER.dtype), tuple(state), body, reverse=reverse)
    )
    return outputs, last
