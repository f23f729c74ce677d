"""Lowerings for a GPU, where a thread should compute one element, in registers.

IREE's own scan and top-k keep their state in memory. Its top-k is wrong on NVIDIA's GPUs.
"""

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.pipelines.emit.register import Index, Register
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import fold_first, in_memory
from netkiln.pipelines.legalize.rounds import reduce_in_rounds
from netkiln.pipelines.legalize.sorting import top_k_by_search, top_k_by_sorting
from netkiln.pipelines.patterns import Patterns
from netkiln.support import is_fixed
from netkiln.support.dtypes import accumulator_dtype
from netkiln.support.sizes import most

PARALLEL: Patterns[Builder] = Patterns()
PARALLEL.on(Op)(fold_first)
PARALLEL.on(ops.Reduce)(reduce_in_rounds)  # of any kind, so that threads share the work


@PARALLEL.on(ops.Cumsum)
def cumsum_by_doubling(b: Builder, op: ops.Cumsum) -> Value:
    """After round n, each element is the sum of the 2**n that end at it."""
    sums, extent = b.cast(op.input, accumulator_dtype(op.input.dtype)), op.input.shape[op.axis]
    if not is_fixed(extent):
        return b.cast(_prefix_sums(b, in_memory(b, sums), op.axis), op.input.dtype)
    for round in range((extent - 1).bit_length()):
        sums += b.pad_axis(b.slice(sums, op.axis, 0, extent - 2**round), op.axis, 2**round, 0)
    return b.cast(sums, op.input.dtype)


def _prefix_sums(b: Builder, x: Value, axis: int) -> Value:
    """Each by itself, since the number of rounds would not be known."""

    def element() -> Register:
        place: list[Index] = [loop_position(at) for at in range(x.rank)]
        total = [Register.constant(0, x.dtype)]
        for position in summing(place[axis] + 1, total, most=x.shape[axis]):
            place[axis] = position
            total[0] += element_of(x, place)
        return total[0]

    return map_over(b, x.spec, [], element)


@PARALLEL.on(ops.TopK)
def top_k(b: Builder, op: ops.TopK) -> Value:
    """Whichever takes fewer rounds."""
    by_search = most(op.k) <= most(op.input.shape[op.axis]).bit_length()
    return (top_k_by_search if by_search else top_k_by_sorting)(b, op)
