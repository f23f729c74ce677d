"""Recurrent layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.handlers.activations import named_activation
from netkiln.importers.onnx.registry import handles
from netkiln.support import require

_GATES = {"RNN": "h", "GRU": "zrh", "LSTM": "iofc"}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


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
    rows = len(_GATES[kind]) * width
    fits = x.rank == 3 and weights.shape == (count, rows, width)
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
    biases = b.full((count, 2 * rows), 0, x.dtype) if biases is None else biases
    for at, reverse in enumerate(_REVERSALS[direction]):
        own = partial(c.pick, b, axis=0, position=at)
        input_bias, bias = c.split_evenly(b, own(biases), 0, 2)
        cell = c.Cell(
            b,
            _GATES[kind],
            own(weights),
            bias,
            functions[at * each :],
            clip,
            resets_late=bool(linear_before_reset),
            peepholes=None if peepholes is None else own(peepholes),
            couples=bool(input_forget),
        )
        sequence, state = c.linear(b, x, own(input_weights), input_bias), [*map(own, firsts)]
        output, last = c.recur(cell, sequence, state, reverse=reverse, lengths=lengths)
        outputs.append(output)
        finals.append(last)
    y = b.stack(outputs, 1)
    states = (b.stack(parts, layout) for parts in zip(*finals, strict=True))
    return b.move_axis(y, 2, 0) if layout else y, *states


def _activations(
    b: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[c.Activation]:
    """The alphas and betas go, in order, to the activations that take them."""
    supplies = iter(alphas), iter(betas)
    for name in names:
        function, defaults = named_activation(name)
        yield _bound(b, function, list(map(next, supplies, defaults)))


def _bound(b: Builder, function: Callable[..., Value], parameters: Sequence[float]) -> c.Activation:
    return lambda x: function(b, x, *parameters)
