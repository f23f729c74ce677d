"""Lowerings that only Vulkan needs. Each avoids wrong numbers seen on NVIDIA's driver."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import I64, Register, combine, where
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.legalize.elementwise import lower_elementwise
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_elements
from netkiln.pipelines.legalize.lowering import in_memory
from netkiln.pipelines.legalize.parallel import PARALLEL
from netkiln.pipelines.patterns import Patterns
from netkiln.support import require

VULKAN = Patterns(PARALLEL)

_MOST_SCATTER_STEPS = 2**32


@VULKAN.on(ops.Cast)
def round_to_half(b: Builder, op: ops.Cast) -> Value | None:
    """Within one shader, a driver cancels a narrowing against a later widening."""
    return in_memory(b, lower_elementwise(b, op)) if op.to == np.float16 else None


@VULKAN.on(ops.Scatter)
def scatter_by_gathering(b: Builder, op: ops.Scatter) -> Value:
    """Each element looks for its updates. IREE's scatter loses some of those that share a row."""
    require(
        op.target.size * op.indices.size <= _MOST_SCATTER_STEPS,
        f"scattering {op.updates} into {op.target} is too large for Vulkan; use another target",
    )
    indices, updates = in_memory(b, op.indices), in_memory(b, op.updates)

    def updated(original: Register) -> Register:
        row, *column = map(loop_position, range(op.target.rank))
        element = [original]
        blocked = summing(indices.size, element)
        for at in blocked if op.combine == "sum" else loop(indices.size, carrying=element):
            update = element_of(updates, [at, *column])
            is_own = element_of(indices, [at]).convert(I64).equals(row.convert(I64))
            combined = combine(op.combine, element[0], update)
            element[0] = where(is_own, combined, element[0])
        return element[0]

    return map_elements(b, op.infer(), op.target, body=updated)
