"""Kernels that move or find elements, or blend neighbours."""

import math
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd, selects
from netkiln.pipelines.cpu.copying import CopyKernel
from netkiln.pipelines.cpu.nonzero import NonzeroKernel
from netkiln.pipelines.cpu.resampling import GatherKernel
from netkiln.pipelines.cpu.selection.channelwise import lanes_for
from netkiln.pipelines.cpu.selection.preparation import FORMS
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import STORED_DTYPES, Destination
from netkiln.support import possibly

Reading: TypeAlias = ops.Gather | ops.Resample

_LEAST_CHANNELS = 3
_MOST_TAPS = 16  # of an axis, or of two together, since each has code of its own


def call_copy(b: CpuBackEnd, source: View, destination: Destination) -> Value:
    has_rows = source.layout.is_vectorizable
    width = lanes_for(b, destination) if has_rows else b.vectors.lanes
    kernel = CopyKernel.between(source.layout, destination.layout, width)
    return b.dispatch(kernel, destination, input=source)


def source_of(op: Reading) -> Value:
    return op.table if isinstance(op, ops.Gather) else op.input


def _taps(op: Reading) -> int:
    return 1 if isinstance(op, ops.Gather) else op.cells.shape[0]


def _reads_rows(_: CpuBackEnd, op: Reading) -> bool:
    x = source_of(op)
    has_rows = op.axis < x.rank - 1 and possibly(x.shape[-1] >= _LEAST_CHANNELS)
    return has_rows and x.dtype in STORED_DTYPES and _taps(op) <= _MOST_TAPS


def _reads_both_axes(b: CpuBackEnd, first: Op, second: Op) -> bool:
    if not isinstance(first, Reading) or not isinstance(second, Reading):
        return False
    between = source_of(second)
    is_direct = isinstance(between.producer, Reading) and between.rank == source_of(first).rank
    is_in_order = first.axis < second.axis and _taps(first) * _taps(second) <= _MOST_TAPS
    return is_direct and is_in_order


@selects(ops.Gather, ops.Resample, when=_reads_rows)
def gather(b: CpuBackEnd, op: Reading, destination: Destination) -> Value:
    return _call_gather(b, destination, y=op)


def gather_twice(
    b: CpuBackEnd, first: Reading, _: Destination, second: Reading, destination: Destination
) -> Value:
    return _call_gather(b, destination, y=first, x=second)


def _call_gather(b: CpuBackEnd, destination: Destination, **axes: Reading) -> Value:
    table = source_of(axes["y"])
    read, written, operands, done = list[int](), list[int](), {}, 0
    for name, op in axes.items():
        cells = op.indices if isinstance(op, ops.Gather) else op.cells
        count = cells.size if isinstance(op, ops.Gather) else cells.shape[1]
        operands[f"{name}_cells"] = b.view(cells, (_taps(op), count), by_element=True)
        if isinstance(op, ops.Resample):
            operands[f"{name}_weights"] = b.view(op.weights, by_element=True)
        between, done = math.prod(table.shape[done : op.axis]), op.axis + 1
        read += between, table.shape[op.axis]
        written += between, count
    rest = *[1] * (4 - len(read)), math.prod(table.shape[done:-1]), table.shape[-1]
    kernel = GatherKernel((*written, *rest), lanes_for(b, destination, table))
    return b.dispatch(kernel, destination, input=b.view(table, (*read, *rest)), **operands)


@FORMS.on(ops.Nonzero)
def mask_as_bytes(b: CpuBackEnd, op: ops.Nonzero) -> Value | None:
    """A kernel reads no booleans."""
    return b.emit(op.replace(mask=b.cast(op.mask, np.uint8))) if op.mask.dtype == bool else None


@selects(ops.Nonzero, when=lambda _, op: op.mask.dtype == np.uint8)
def nonzero(b: CpuBackEnd, op: ops.Nonzero, destination: Destination) -> Value:
    kernel = NonzeroKernel(op.count, 4 * b.vectors.lanes)
    return b.dispatch(kernel, destination, mask=b.view(op.mask))


CpuBackEnd.selection.call_copy = call_copy
CpuBackEnd.selection.pairs.append((_reads_both_axes, gather_twice))
