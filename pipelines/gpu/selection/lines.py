"""Reductions, softmax and layer norm."""

import math
from collections.abc import Sequence

from netkiln.dialect import Value, ops
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.pipelines.fusion.selection import is_float32
from netkiln.pipelines.gpu.back_end import GpuBackEnd, selects
from netkiln.pipelines.gpu.lines import LayerNormKernel, ReduceKernel, SoftmaxKernel
from netkiln.support import Shape, possibly
from netkiln.support.sizes import typical

_THREADS = 128
_THREADS_PER_CORE = 1024  # that keep it busy
_COALESCED = 32  # threads that should read neighbouring elements
_LEAST_SHARE = 2  # elements for a thread
_MOST_SHARE = 1024  # a longer line is left to IREE, in rounds over many workgroups


def _as_lines(x: Value, axes: Sequence[int]) -> Shape:
    """[outer, line, inner], for neighbouring axes."""
    first, stop = min(axes), max(axes) + 1
    return tuple(map(math.prod, (x.shape[:first], x.shape[first:stop], x.shape[stop:])))


def _geometry(b: GpuBackEnd, shape: Shape) -> tuple[int, int, int, int]:
    """The fields of a `LineKernel`. Teams grow until there are threads enough."""
    (outer, length, inner), team = map(typical, shape), 1
    while team < _THREADS and team * _LEAST_SHARE < length:
        is_idle = outer * inner * team < b.gpu.cores * _THREADS_PER_CORE
        if not (is_idle or (inner == 1 and team < _COALESCED) or team * _MOST_SHARE < length):
            break
        team *= 2
    return _THREADS, shape[0], shape[2], team


def _is_short(op: ops.Reduce | ops.Softmax | ops.LayerNorm, axes: Sequence[int]) -> bool:
    return is_float32(op) and possibly(_as_lines(op.input, axes)[1] <= _THREADS * _MOST_SHARE)


def _reduces_lines(_: GpuBackEnd, op: ops.Reduce) -> bool:
    are_neighbours = bool(op.axes) and max(op.axes) - min(op.axes) == len(op.axes) - 1
    return are_neighbours and _is_short(op, op.axes)


def call_reduce(
    b: GpuBackEnd, kind: ops.Reduction, lines: Value, shape: Shape, destination: Destination
) -> Value:
    kernel = ReduceKernel(*_geometry(b, shape), kind)
    return b.dispatch(kernel, destination, input=b.view(lines, shape, by_element=True))


@selects(ops.Reduce, when=_reduces_lines)
def reduce(b: GpuBackEnd, op: ops.Reduce, destination: Destination) -> Value:
    return call_reduce(b, op.kind, op.input, _as_lines(op.input, op.axes), destination)


@selects(ops.Softmax, when=lambda _, op: _is_short(op, [op.axis]))
def softmax(b: GpuBackEnd, op: ops.Softmax, destination: Destination) -> Value:
    shape = _as_lines(op.input, [op.axis])
    return b.dispatch(
        SoftmaxKernel(*_geometry(b, shape)), destination, input=b.view(op.input, shape)
    )


@selects(ops.LayerNorm, when=lambda _, op: not op.keeps_mean and _is_short(op, [op.input.rank - 1]))
def layer_norm(b: GpuBackEnd, op: ops.LayerNorm, destination: Destination) -> Value:
    shape = _as_lines(op.input, [op.input.rank - 1])
    kernel = LayerNormKernel(*_geometry(b, shape), op.epsilon)
    return b.dispatch(kernel, destination, input=b.view(op.input, shape))
