"""Lowerings for a GPU, where a thread should compute one element, in registers.

IREE's own scan and top-k keep their state in memory. Its top-k is wrong on NVIDIA's GPUs.
"""

import math

import numpy as np

from netkiln._specs import TensorSpec
from netkiln.dialect import Builder, Op, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.ops.reductions import accumulator_dtype, identity
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import fold_first, in_memory
from netkiln.pipelines.legalize.sequential import beats
from netkiln.pipelines.patterns import Patterns
from netkiln.pipelines.scalar import I32, Index, Scalar, index, where

PARALLEL: Patterns[Builder] = Patterns()
PARALLEL.on(Op)(fold_first)

_MOST_STEPS = 4096  # of one thread's reduction


@PARALLEL.on(ops.Reduce)
def reduce_in_two_rounds(b: Builder, op: ops.Reduce) -> Value | None:
    x = op.input
    steps = math.prod(x.shape[axis] for axis in op.axes)
    if steps <= _MOST_STEPS:
        return None
    wide, parts = accumulator_dtype(x.dtype), math.isqrt(steps)
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    rows = b.reshape(b.transpose(b.cast(x, wide), [*kept, *op.axes]), (-1, steps))
    if rest := -steps % parts:
        neutral = b.full((rows.shape[0], rest), identity(op.kind, wide), wide)
        rows = b.concat([rows, neutral], 1)
    partial = b.reduce(op.kind, b.reshape(rows, (rows.shape[0], -1, parts)), [1])
    return b.reshape(b.cast(b.reduce(op.kind, partial, [2]), x.dtype), op.infer().shape)


@PARALLEL.on(ops.Pool)
def pool_of_a_whole_image(b: Builder, op: ops.Pool) -> Value | None:
    window, x = op.window, op.input
    if window.size != op.input_sizes[1:-1] or window.is_padded or x.dtype != np.float32:
        return None
    axes = [axis for axis, letter in enumerate(op.layout) if letter not in "NC"]
    reduced = b.reduce(op.reduction, x, axes)
    return reduced / math.prod(window.size) if op.kind == "mean" else reduced


@PARALLEL.on(ops.Cumsum)
def cumsum_by_doubling(b: Builder, op: ops.Cumsum) -> Value:
    """After round n, each element is the sum of the 2**n that end at it."""
    sums, extent = b.cast(op.input, accumulator_dtype(op.input.dtype)), op.input.shape[op.axis]
    for round in range((extent - 1).bit_length()):
        sums += b.pad_axis(b.slice(sums, op.axis, 0, extent - 2**round), op.axis, 2**round, 0)
    return b.cast(sums, op.input.dtype)


class _Rows:
    """Within a body: the order of the elements along a top-k's axis."""

    def __init__(self, op: ops.TopK, x: Value) -> None:
        self._op, self._x = op, x
        self._place: list[Index] = [loop_position(axis) for axis in range(x.rank)]
        self.own = index(self._place[op.axis])

    def element(self, tensor: Value, position: Index) -> Scalar:
        axis = self._op.axis
        return element_of(tensor, [*self._place[:axis], position, *self._place[axis + 1 :]])

    def precedes(self, first: Index, second: Index) -> Scalar:
        lhs, rhs = self.element(self._x, first), self.element(self._x, second)
        return beats(self._op, lhs, rhs) | (
            ~beats(self._op, rhs, lhs) & (index(first) < index(second))
        )


@PARALLEL.on(ops.TopK)
def top_k(b: Builder, op: ops.TopK) -> Value:
    x, result = in_memory(b, op.input), op.infer()
    count, extent = result.shape[op.axis], x.shape[op.axis]
    by_search = count * count <= extent  # whichever is less work
    return (_top_k_by_search if by_search else _top_k_by_rank)(b, op, x, result)


def _top_k_by_search(b: Builder, op: ops.TopK, x: Value, result: TensorSpec) -> Value:
    """Each round finds the first element that follows the last round's."""
    extent, winners = x.shape[op.axis], list[Value]()

    def next_winner() -> Scalar:
        rows = _Rows(op, x)
        last = rows.element(winners[-1], 0).convert(None) if winners else None
        state = [index(0), Scalar.constant(False, np.dtype(bool))]
        for at in loop(extent, carrying=state):
            best, found = state
            wins = ~found | rows.precedes(at, best)
            if last is not None:
                wins &= rows.precedes(last, at)
            state[:] = where(wins, index(at), best), found | wins
        return state[0].convert(I32)

    one = TensorSpec(with_size(x.shape, op.axis, 1), I32)
    for _ in range(result.shape[op.axis]):
        winners.append(in_memory(b, map_over(b, one, [], next_winner)))
    return b.cast(b.concat(winners, op.axis), result.dtype)


def _top_k_by_rank(b: Builder, op: ops.TopK, x: Value, result: TensorSpec) -> Value:
    extent = x.shape[op.axis]

    def rank() -> Scalar:
        rows, ahead = _Rows(op, x), [Scalar.constant(0, I32)]
        for other in loop(extent, carrying=ahead):
            ahead[0] += rows.precedes(other, rows.own).convert(I32)
        return ahead[0]

    def holder() -> Scalar:
        rows, found = _Rows(op, x), [index(0)]
        for at in loop(extent, carrying=found):
            is_it = rows.element(ranks, at).equals(rows.own.convert(I32))
            found[0] = where(is_it, index(at), found[0])
        return found[0].convert(I32)

    ranks = in_memory(b, map_over(b, TensorSpec(x.shape, I32), [], rank))
    return b.cast(map_over(b, TensorSpec(result.shape, I32), [], holder), result.dtype)
