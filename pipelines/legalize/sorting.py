"""Top-k in loops that compute each element apart, and so suit every target."""

from functools import partial, reduce

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.spans import Span
from netkiln.pipelines.emit.control_flow import loop, repeat_while
from netkiln.pipelines.emit.register import I32, Index, Register, index, where
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import in_memory, unwrap, wrap_sized
from netkiln.support import Kind, TensorSpec, is_fixed
from netkiln.support.sizes import most

_MOST_SEARCHES = 16  # each of which is compiled apart


def beats(op: ops.TopK, lhs: Register, rhs: Register) -> Register:
    better = lhs > rhs if op.largest else lhs < rhs
    return better | (lhs.is_nan() & ~rhs.is_nan()) if lhs.kind is Kind.FLOAT else better


class _Rows:
    """Within a body: the order of the elements along a top-k's axis."""

    def __init__(self, op: ops.TopK, x: Value) -> None:
        self._op, self._x = op, x
        self._place: list[Index] = [loop_position(axis) for axis in range(x.rank)]
        self.own = index(self._place[op.axis])

    def element(self, tensor: Value, position: Index) -> Register:
        axis = self._op.axis
        return element_of(tensor, [*self._place[:axis], position, *self._place[axis + 1 :]])

    def precedes(self, first: Index, second: Index) -> Register:
        lhs, rhs = self.element(self._x, first), self.element(self._x, second)
        return beats(self._op, lhs, rhs) | (
            ~beats(self._op, rhs, lhs) & (index(first) < index(second))
        )


def top_k_by_search(b: Builder, op: ops.TopK) -> Value:
    """Each round finds the first element that follows the last round's."""
    x, extent, winners = in_memory(b, op.input), op.input.shape[op.axis], list[Value]()

    def next_winner() -> Register:
        rows = _Rows(op, x)
        last = rows.element(winners[-1], 0).convert(None) if winners else None
        state = [index(0), Register.constant(False, np.dtype(bool))]
        for at in loop(extent, carrying=state):
            best, found = state
            wins = ~found | rows.precedes(at, best)
            if last is not None:
                wins &= rows.precedes(last, at)
            state[:] = where(wins, index(at), best), found | wins
        return state[0].convert(I32)

    one = TensorSpec(with_size(x.shape, op.axis, 1), I32)
    for _ in range(most(op.k)):
        winners.append(in_memory(b, map_over(b, one, [], next_winner)))
    return b.cast(b.take(b.concat(winners, op.axis), op.axis, Span(0, op.k)), np.int64)


def top_k_by_sorting(b: Builder, op: ops.TopK) -> Value:
    """A merge sort of positions, in which each round doubles the length of the sorted runs."""
    x, extent = in_memory(b, op.input), op.input.shape[op.axis]
    positions = TensorSpec(x.shape, I32)
    order = map_over(b, positions, [], lambda: loop_position(op.axis).convert(I32))

    def merged(order: Value, round: Index) -> Value:
        return map_over(b, positions, [], partial(_merged, op, x, in_memory(b, order), round))

    if is_fixed(extent):
        order = reduce(merged, range((extent - 1).bit_length()), order)
    else:  # the host runs as many rounds as the extent needs
        state = [index(0), Register(unwrap(order))]
        for _ in repeat_while(lambda: index(1) << state[0] < extent, carrying=state):
            longer = merged(wrap_sized(b, state[1].handle, positions), state[0])
            state[:] = state[0] + 1, Register(unwrap(longer))
        order = wrap_sized(b, state[1].handle, positions)
    return b.cast(b.slice(order, op.axis, 0, op.k), np.int64)


def _merged(op: ops.TopK, x: Value, order: Value, round: Index) -> Register:
    """Bisects for how many of the elements before this one come from the left of its two runs."""
    rows, extent, run = _Rows(op, x), x.shape[op.axis], index(1) << round
    left = rows.own // (2 * run) * (2 * run)
    right, end = ((left + runs * run).minimum(extent) for runs in (1, 2))

    def position(at: Register) -> Register:
        return rows.element(order, at.maximum(0).minimum(extent - 1)).convert(None)

    def rival(at: Register) -> Register:
        """Where the right run has got to, if the left one has got to `at`."""
        return right + rows.own - at

    bounds = [(rows.own - (end - right)).maximum(left), rows.own.minimum(right)]
    for _ in loop(round + 1, carrying=bounds, steps=most(extent).bit_length()):
        low, high = bounds
        middle = (low + high) // 2
        is_passed = (low < high) & rows.precedes(position(middle), position(rival(middle) - 1))
        bounds[:] = where(is_passed, middle + 1, low), where(is_passed, high, middle)
    ours, theirs = position(bounds[0]), position(rival(bounds[0]))
    takes_left = (rival(bounds[0]) >= end) | ((bounds[0] < right) & rows.precedes(ours, theirs))
    return where(takes_left, ours, theirs).convert(I32)


def top_k_in_rounds(b: Builder, op: ops.TopK) -> Value:
    """Whichever takes fewer rounds."""
    by_search = most(op.k) <= min(most(op.input.shape[op.axis]).bit_length(), _MOST_SEARCHES)
    return (top_k_by_search if by_search else top_k_by_sorting)(b, op)
