"""Recurrent layers, unrolled over time."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions.shapes import pick
from netkiln.support import require
from netkiln.support.limits import unrolled

# From one time's input and the state to the next state, whose first part is the output.
Step: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]


def recur(
    b: Builder,
    step: Step,
    sequence: Value,
    state: Sequence[Value],
    *,
    reverse: bool,
    lengths: Value | None = None,
) -> tuple[Value, Sequence[Value]]:
    """Every output of a [time, batch, feature] sequence, and the last state.

    Beyond its length, a sequence keeps its state and gives zeros.
    """
    require(sequence.rank == 3 and sequence.shape[0], f"{sequence} is no batch of sequences")
    times, outputs = unrolled(sequence.shape[0]), {}
    for time in reversed(times) if reverse else times:
        following = step(pick(b, sequence, 0, time), state)
        if lengths is None:
            state, outputs[time] = following, following[0]
        else:
            running = b.unsqueeze(lengths > time, 1)
            state = [b.select(running, *pair) for pair in zip(following, state, strict=True)]
            outputs[time] = b.select(running, following[0], 0)
    return b.stack([outputs[time] for time in times], 0), state
