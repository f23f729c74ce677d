"""Ops whose steps depend on each other.

In linalg alone they would take quadratic time, so they use IREE's extension of it. GPUs replace
some of these, in parallel.py and vulkan.py.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.attributes import codec_for
from netkiln.dialect.bindings import ir
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.ops.reductions import exact_dtype, identity
from netkiln.pipelines.emit.register import Register, combine
from netkiln.pipelines.emit.summation import BLOCK
from netkiln.pipelines.legalize.loops import filled
from netkiln.pipelines.legalize.lowering import LOWERINGS, empty, in_memory, unwrap, wrap
from netkiln.pipelines.legalize.prefix_sums import cumsum_in_blocks
from netkiln.pipelines.legalize.sorting import beats, top_k_by_sorting, top_k_in_rounds
from netkiln.support import TensorSpec, is_fixed, possibly

_MOST_KEPT = 64  # by IREE's top-k, which holds them on its stack and passes over all for each input
_INTEGER, _BOOLEAN = codec_for(int).encode, codec_for(bool).encode


LOWERINGS.on(ops.Cumsum)(cumsum_in_blocks)


@LOWERINGS.on(ops.Cumsum)
def lower_cumsum(b: Builder, op: ops.Cumsum) -> Value:
    x = b.cast(op.input, exact_dtype(op.input.dtype))
    totals = filled(TensorSpec(with_size(x.shape, op.axis), x.dtype), 0)
    attributes = {"dimension": _INTEGER(op.axis), "inclusive": _BOOLEAN(True)}
    sums, _ = _create("scan", [x], [empty(x.spec), totals], attributes, Register.__add__)
    return b.cast(wrap(b, sums, x.spec), op.input.dtype)


@LOWERINGS.on(ops.TopK)
def lower_top_k(b: Builder, op: ops.TopK) -> Value:
    x, shape = op.input, op.infer().shape
    if not is_fixed(x.size, op.k):
        return top_k_in_rounds(b, op)
    if op.k > _MOST_KEPT:
        return top_k_by_sorting(b, op)

    # Ties go to the lower position, so any element displaces these.
    worst = filled(TensorSpec(shape, x.dtype), identity("max" if op.largest else "min", x.dtype))
    positions = TensorSpec(shape, np.int32)
    nowhere = filled(positions, np.iinfo(np.int32).max)
    attributes = {"dimension": _INTEGER(op.axis)}
    _, best = _create("topk", [x], [worst, nowhere], attributes, partial(beats, op))
    return b.cast(wrap(b, best, positions), np.int64)


@LOWERINGS.on(ops.Scatter)
def lower_scatter(b: Builder, op: ops.Scatter) -> Value:
    """Stray updates go to a spare row."""
    rows, indices = op.target.shape[0], b.cast(op.indices, np.int64)
    indices = b.cast(b.select((indices >= 0) & (indices < rows), indices, rows), np.int32)
    is_long_sum = op.combine == "sum" and possibly(indices.size > BLOCK)
    wide = exact_dtype(op.target.dtype) if is_long_sum else op.target.dtype
    target = b.pad_axis(b.cast(op.target, wide), 0, 0, 1)
    (result,) = _create(
        "scatter",
        [in_memory(b, b.cast(op.updates, wide)), b.unsqueeze(indices, 1)],
        [unwrap(target)],
        {"dimension_map": ir.DenseI64ArrayAttr.get([0]), "unique_indices": _BOOLEAN(False)},
        lambda update, present: combine(op.combine, present, update),
    )
    return b.cast(b.slice(wrap(b, result, target.spec), 0, 0, rows), op.target.dtype)


def _create(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[ir.Value],
    attributes: dict[str, ir.Attribute],
    body: Callable[[Register, Register], Register],
) -> list[ir.Value]:
    """The dialect has no Python builders. A body takes two elements of the first input's type."""
    operands, types = [*map(unwrap, inputs), *outputs], [output.type for output in outputs]
    operation = ir.Operation.create(
        f"iree_linalg_ext.{name}", types, operands, attributes, regions=1
    )
    block = operation.regions[0].blocks.append(*[operands[0].type.element_type] * 2)
    with ir.InsertionPoint(block):
        result = body(*(Register(argument, inputs[0].dtype) for argument in block.arguments))
        ir.Operation.create("iree_linalg_ext.yield", operands=[result.handle])
    return list(operation.results)
