"""Recurrent layers."""

from collections.abc import Sequence
from functools import partial

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.handlers.properties import refuse_dropout
from netkiln.importers.torchscript.registry import handles
from netkiln.support import require


def _step(b: Builder, kind: str, weight: Value, bias: Value | None) -> c.Step:
    """Its input has been through the input weights already."""

    def step(x: Value, state: Sequence[Value]) -> list[Value]:
        recurrent = c.linear(b, state[0], weight, bias)
        if kind == "lstm":
            admit, forget, candidate, emit = c.split_evenly(b, x + recurrent, -1, 4)
            cell = c.sigmoid(b, forget) * state[1] + c.sigmoid(b, admit) * b.tanh(candidate)
            return [c.sigmoid(b, emit) * b.tanh(cell), cell]
        if kind == "gru":
            new, old = c.split_evenly(b, x, -1, 3), c.split_evenly(b, recurrent, -1, 3)
            reset, keep = c.sigmoid(b, new[0] + old[0]), c.sigmoid(b, new[1] + old[1])
            candidate = b.tanh(new[2] + reset * old[2])
            return [candidate + keep * (state[0] - candidate)]
        return [b.tanh(x + recurrent) if kind == "rnn_tanh" else c.relu(b, x + recurrent)]

    return step


def _state(kind: str, given: Value | list[Value]) -> list[Value]:
    state = given if isinstance(given, list) else [given]
    require(len(state) == 1 + (kind == "lstm"), f"it has {len(state)} state tensor(s)")
    return state


@handles("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(
    b: ScriptBuilder,
    x: Value,
    state: Value | list[Value],
    input_weight: Value,
    weight: Value,
    input_bias: Value | None = None,
    bias: Value | None = None,
) -> Value | tuple[Value, ...]:
    kind = b.operator.removesuffix("_cell")
    after = _step(b, kind, weight, bias)(
        c.linear(b, x, input_weight, input_bias), _state(kind, state)
    )
    return tuple(after) if kind == "lstm" else after[0]


@handles("lstm gru rnn_tanh rnn_relu")
def layers(
    b: ScriptBuilder,
    x: Value,
    state: Value | list[Value],
    parameters: list[Value],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[Value, ...]:
    """Each direction of each layer has two weights, then perhaps two biases and a projection."""
    refuse_dropout(dropout if depth > 1 else 0, is_training)
    state, directions = _state(b.operator, state), 1 + is_bidirectional
    each, rest = divmod(len(parameters), max(depth * directions, 1))
    require(not rest and each - 2 * has_biases in (2, 3), f"it has {len(parameters)} parameters")
    x, finals = b.move_axis(x, 0, 1) if batch_first else x, []
    for layer in range(depth):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            own = parameters[at * each : (at + 1) * each]
            input_bias, bias = own[2:4] if has_biases else (None, None)
            step = _step(b, b.operator, own[1], bias)
            if each % 2:
                step = partial(_projected, b, step, own[-1])
            first = [c.pick(b, part, 0, at) for part in state]
            sequence = c.linear(b, x, own[0], input_bias)
            output, last = c.recur(b, step, sequence, first, reverse=bool(at % directions))
            outputs.append(output)
            finals.append(last)
        x = b.concat(outputs, -1)
    stacked = (b.stack(parts, 0) for parts in zip(*finals, strict=True))
    return b.move_axis(x, 0, 1) if batch_first else x, *stacked


def _projected(
    b: Builder, step: c.Step, projection: Value, x: Value, state: Sequence[Value]
) -> list[Value]:
    output, *others = step(x, state)
    return [c.linear(b, output, projection), *others]
