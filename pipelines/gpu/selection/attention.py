"""Attention as one kernel, if its tiles fit in shared memory and its keys are not too many."""

import math

from netkiln.dialect import Value, ops
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.summation import BLOCK
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.pipelines.gpu.attention import AttentionKernel
from netkiln.pipelines.gpu.back_end import GpuBackEnd, selects
from netkiln.pipelines.gpu.memory import GRANULE_BYTES
from netkiln.support import is_fixed, possibly
from netkiln.support.sizes import typical

# The threads, the size of a team and its queries. Those with more reuse come first.
_SHAPES = (128, 8, 4), (128, 8, 2), (128, 16, 2), (128, 8, 1), (64, 4, 1), (32, 4, 1)
_LEAST_TEAM = 8  # a smaller one takes twice the steps, and serves only to save shared memory
_JOBS_PER_CORE = 2


def _kernel(b: GpuBackEnd, op: ops.Attention) -> AttentionKernel | None:
    (*heads, queries, depth), (keys, features) = op.query.shape, op.values.shape[-2:]
    if not is_float32(op) or not is_fixed(depth, features):
        return None
    given = (
        tuple(heads),
        queries,
        depth,
        features,
        Scoring(op.scale, op.zeroes_nan, op.mask_replaces),
    )
    fitting = [
        kernel
        for kernel in (AttentionKernel(threads, team, mr, *given) for threads, team, mr in _SHAPES)
        if kernel.shared_granules * GRANULE_BYTES <= b.gpu.shared_bytes
        and possibly(keys <= BLOCK * kernel.key_block)  # whose sums are added in a row
        and 2 * kernel.mr * kernel.nr <= b.gpu.sums
    ]
    enough = b.gpu.cores * _JOBS_PER_CORE

    def merit(kernel: AttentionKernel) -> tuple[bool, int]:
        return kernel.team_size >= _LEAST_TEAM, min(typical(math.prod(kernel.jobs)), enough)

    return max(fitting, key=merit, default=None)


@selects(ops.Attention, when=_kernel)
def attention(b: GpuBackEnd, op: ops.Attention, destination: Destination) -> Value:
    kernel = _kernel(b, op)
    assert kernel is not None
    views, rank = b.attention_views(op), op.keys.rank
    storage, columns = views["keys"]
    views["keys"] = View(storage, columns.transposed((*range(rank - 2), rank - 1, rank - 2)))
    return b.dispatch(kernel, destination, op.multiply_adds, **views)
