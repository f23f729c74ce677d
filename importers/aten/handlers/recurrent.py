"""Recurrent layers."""

from functools import partial

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.properties import refuse_dropout
from netkiln.importers.aten.registry import handles
from netkiln.support import require

_GATES = {"lstm": "ifco", "gru": "rzh"}


def _cell(
    b: Builder, kind: str, weight: Value, bias: Value | None, projection: Value | None = None
) -> c.Cell:
    if kind in _GATES:
        return c.Cell(b, _GATES[kind], weight, bias, projection=projection)
    return c.Cell(b, "h", weight, bias, [b.tanh if kind == "rnn_tanh" else partial(c.relu, b)])


def _state(kind: str, given: Value | list[Value]) -> list[Value]:
    state = given if isinstance(given, list) else [given]
    require(len(state) == 1 + (kind == "lstm"), f"it has {len(state)} state tensor(s)")
    return state


@handles("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(
    b: AtenBuilder,
    x: Value,
    state: Value | list[Value],
    input_weight: Value,
    weight: Value,
    input_bias: Value | None = None,
    bias: Value | None = None,
) -> Value | tuple[Value, ...]:
    kind = b.operator.removesuffix("_cell")
    x = c.linear(b, x, input_weight, input_bias)
    after = _cell(b, kind, weight, bias).step(x, _state(kind, state))
    return tuple(after) if kind == "lstm" else after[0]


@handles("lstm gru rnn_tanh rnn_relu")
def layers(
    b: AtenBuilder,
    x: Value,
    state: Value | list[Value],
    parameters: list[Value],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
    *,
    lengths: Value | None = None,
) -> tuple[Value, ...]:
    """Each direction of each layer has two weights, then perhaps two biases and a projection."""
    refuse_dropout(dropout if depth > 1 else 0, is_training)
    state, directions = _state(b.operator, state), 1 + is_bidirectional
    each, rest = divmod(len(parameters), max(depth * directions, 1))
    fits = not rest and each - 2 * has_biases in (2, 2 + (b.operator == "lstm"))
    require(fits, f"it has {len(parameters)} parameters")
    x, finals = b.move_axis(x, 0, 1) if batch_first else x, []
    for layer in range(depth):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            own = parameters[at * each : (at + 1) * each]
            input_bias, bias = own[2:4] if has_biases else (None, None)
            cell = _cell(b, b.operator, own[1], bias, own[-1] if each % 2 else None)
            first = [c.pick(b, part, 0, at) for part in state]
            sequence = c.linear(b, x, own[0], input_bias)
            is_backward = bool(at % directions)
            output, last = c.recur(cell, sequence, first, reverse=is_backward, lengths=lengths)
            outputs.append(output)
            finals.append(last)
        x = b.concat(outputs, -1)
    stacked = (b.stack(parts, 0) for parts in zip(*finals, strict=True))
    return b.move_axis(x, 0, 1) if batch_first else x, *stacked
