"""Recurrent layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import handles
from netkiln.support import require

Activation: TypeAlias = Callable[[Value], Value]

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each with its default alpha and beta, if it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (c.relu, ()),
    "tanh": (Builder.tanh, ()),
    "sigmoid": (c.sigmoid, ()),
    "softplus": (c.softplus, ()),
    "softsign": (c.softsign, ()),
    "leakyrelu": (c.leaky_relu, (0.01,)),
    "elu": (c.elu, (1,)),
    "thresholdedrelu": (lambda b, x, alpha: b.select(x > alpha, x, 0), (1,)),
    "affine": (lambda b, x, alpha, beta: alpha * x + beta, (1, 0)),
    "scaledtanh": (lambda b, x, alpha, beta: alpha * b.tanh(beta * x), (1, 1)),
    "hardsigmoid": (c.hard_sigmoid, (0.2, 0.5)),
}


@handles("RNN", "GRU", "LSTM")
def recurrent(
    b: OnnxBuilder,
    x: Value,
    input_weights: Value,
    weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    first_output: Value | None = None,
    first_cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = math.inf,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Value, ...]:
    require(direction in _REVERSALS, f"unknown direction {direction!r}")
    kind, count = b.operator, len(_REVERSALS[direction])
    width = hidden_size or weights.shape[-1]
    fits = x.rank == 3 and weights.shape == (count, _GATES[kind] * width, width)
    require(fits, f"{x} and {weights} do not fit {count} direction(s) of {width} units")
    each = len(_DEFAULT_ACTIVATIONS[kind])
    names = activations or _DEFAULT_ACTIVATIONS[kind] * count
    require(len(names) >= each * count, f"expected {each * count} activations")
    functions = list(_activations(b, names, activation_alpha, activation_beta))
    x, outputs, finals = b.move_axis(x, layout, 0), [], []
    firsts = [
        b.full((count, x.shape[1], width), 0, x.dtype)
        if first is None
        else b.move_axis(first, layout, 0)
        for first in [first_output, first_cell][: 1 + (kind == "LSTM")]
    ]
    biases = b.full((count, 2 * _GATES[kind] * width), 0, x.dtype) if biases is None else biases
    for at, reverse in enumerate(_REVERSALS[direction]):
        own = partial(c.pick, b, axis=0, position=at)
        input_bias, bias = c.split_evenly(b, own(biases), 0, 2)
        cell = _Cell(b, own(weights), bias, functions[at * each :], clip)
        steps: dict[str, c.Step] = {
            "RNN": cell.plain,
            "GRU": partial(cell.gated, resets_late=bool(linear_before_reset)),
            "LSTM": partial(
                cell.long,
                peepholes=None if peepholes is None else own(peepholes),
                couples=bool(input_forget),
            ),
        }
        sequence = c.linear(b, x, own(input_weights), input_bias)
        output, last = c.recur(
            b, steps[kind], sequence, [*map(own, firsts)], reverse=reverse, lengths=lengths
        )
        outputs.append(output)
        finals.append(last)
    y = b.stack(outputs, 1)
    states = (b.stack(parts, layout) for parts in zip(*finals, strict=True))
    return b.move_axis(y, 2, 0) if layout else y, *states


def _activations(
    b: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """The alphas and betas go, in order, to the activations that take them."""
    supplies = iter(alphas), iter(betas)
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield _bound(b, function, list(map(next, supplies, defaults)))


def _bound(b: Builder, function: Callable[..., Value], parameters: Sequence[float]) -> Activation:
    return lambda x: function(b, x, *parameters)


@dataclass(frozen=True)
class _Cell:
    """One direction's steps. Their input has been through the input weights already."""

    b: Builder
    weight: Value
    bias: Value
    activations: Sequence[Activation]
    clip: float

    def _activated(self, which: int, x: Value) -> Value:
        return self.activations[which](self.b.clamp(x, -self.clip, self.clip))

    def plain(self, x: Value, state: Sequence[Value]) -> list[Value]:
        return [self._activated(0, x + c.linear(self.b, state[0], self.weight, self.bias))]

    def gated(self, x: Value, state: Sequence[Value], *, resets_late: bool) -> list[Value]:
        b, (before,) = self.b, state
        new, weights, biases = (
            c.split_evenly(b, v, axis, 3) for v, axis in ((x, 1), (self.weight, 0), (self.bias, 0))
        )
        old = c.split_evenly(b, c.linear(b, before, self.weight, self.bias), 1, 3)
        keep, reset = (self._activated(0, new[at] + old[at]) for at in (0, 1))
        recalled = (
            reset * old[2] if resets_late else c.linear(b, reset * before, weights[2], biases[2])
        )
        return [(1 - keep) * self._activated(1, new[2] + recalled) + keep * before]

    def long(
        self, x: Value, state: Sequence[Value], *, peepholes: Value | None, couples: bool
    ) -> list[Value]:
        b, (before, memory) = self.b, state
        sums = c.split_evenly(b, x + c.linear(b, before, self.weight, self.bias), 1, 4)

        def gate(at: int, seen: Value) -> Value:
            if peepholes is None:
                return self._activated(0, sums[at])
            return self._activated(0, sums[at] + c.split_evenly(b, peepholes, 0, 3)[at] * seen)

        admit = gate(0, memory)
        forget = 1 - admit if couples else gate(2, memory)
        memory = forget * memory + admit * self._activated(1, sums[3])
        return [gate(1, memory) * self.activations[2](memory), memory]
