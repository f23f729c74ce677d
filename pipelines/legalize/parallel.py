"""Lowerings for a GPU, where a thread should compute one element, in registers.

IREE's own scan and top-k keep their state in memory. Its top-k is wrong on NVIDIA's GPUs.
"""

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.pipelines.legalize.lowering import fold_first
from netkiln.pipelines.legalize.prefix_sums import cumsum_in_blocks
from netkiln.pipelines.legalize.rounds import reduce_in_rounds
from netkiln.pipelines.legalize.sorting import top_k_in_rounds
from netkiln.pipelines.patterns import Patterns
from netkiln.support.dtypes import accumulator_dtype

PARALLEL: Patterns[Builder] = Patterns()
PARALLEL.on(Op)(fold_first)
PARALLEL.on(ops.Reduce)(reduce_in_rounds)  # of any kind, so that threads share the work


PARALLEL.on(ops.TopK)(top_k_in_rounds)
PARALLEL.on(ops.Cumsum)(cumsum_in_blocks)


@PARALLEL.on(ops.Cumsum)
def cumsum_by_doubling(b: Builder, op: ops.Cumsum) -> Value:
    """After round n, each element is the sum of the 2**n that end at it."""
    sums, extent = b.cast(op.input, accumulator_dtype(op.input.dtype)), op.input.shape[op.axis]
    for round in range((extent - 1).bit_length()):
        sums += b.pad_axis(b.slice(sums, op.axis, 0, extent - 2**round), op.axis, 2**round, 0)
    return b.cast(sums, op.input.dtype)
