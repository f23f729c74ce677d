"""Cutting an axis into pieces, and filling one with copies."""

import itertools
from collections.abc import Sequence

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.spans import Span
from netkiln.support import require, require_all
from netkiln.support.limits import MOST_STEPS, check_limit, unrolled


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    return [b.take(x, axis, cells) for cells in pieces(x.shape[axis], sizes)]


def split_evenly(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    require(count > 0, f"cannot cut {x} into {count} pieces")
    return split(b, x, axis, [x.shape[axis] // count for _ in unrolled(count)])


def pieces(extent: int, sizes: Sequence[int]) -> list[Span]:
    check_limit(len(sizes), MOST_STEPS, "pieces")
    problem = f"pieces of {list(sizes)!s:.80} do not make up an axis of {extent}"
    require_all([sum(sizes) == extent, *(size >= 0 for size in sizes)], problem)
    return list(map(Span, itertools.accumulate(sizes, initial=0), sizes))


def tile(b: Builder, x: Value, times: int, axis: int) -> Value:
    repeated = b.broadcast(b.unsqueeze(x, axis), with_size(x.shape, axis, times, x.shape[axis]))
    return b.reshape(repeated, with_size(x.shape, axis, times * x.shape[axis]))


def repeat(b: Builder, x: Value, times: Sequence[int]) -> Value:
    """Tiles along every axis."""
    require(len(times) == x.rank, f"{list(times)} are not repeats for each axis of {x}")
    for axis, count in enumerate(times):
        x = tile(b, x, count, axis)
    return x
