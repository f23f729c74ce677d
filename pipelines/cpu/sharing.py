"""Splits a range of work into nearly equal parts."""

import itertools
from collections.abc import Iterator, Sequence

from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import Index, Register, index, where
from netkiln.support import is_fixed


def share(part: Index, parts: int, total: int) -> tuple[Index, Index]:
    """The range of one of `parts` nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts


def pieces(
    total: Index, most: int, *, carrying: list[Register] | None = None
) -> Iterator[tuple[Index, int]]:
    """Loops over nearly equal pieces, giving each one's start and length.

    Of a total that only a run knows, what fills no whole piece comes in pieces of 1.
    """
    if not isinstance(total, int):
        for piece in loop(total // most, carrying=carrying):
            yield piece * most, most
        for start in loop(total, start=total // most * most, carrying=carrying):
            yield start, 1
        return
    count = ceil_div(total, most)
    length, longer = divmod(total, count)
    for piece in loop(longer, carrying=carrying):
        yield piece * (length + 1), length + 1
    for piece in loop(count, start=longer, carrying=carrying):
        yield piece * length + longer, length


def runs(total: int, most: int, *, carrying: list[Register]) -> Iterator[tuple[Index, Index]]:
    """As `pieces`, for a body that can take its length at run time."""
    if is_fixed(total):
        yield from pieces(total, most, carrying=carrying)
        return
    for run in loop(ceil_div(total, most), carrying=carrying):
        yield run * most, index(total - run * most).minimum(most)


def cover(start: Index, stop: Index, lengths: Sequence[int]) -> Iterator[tuple[Index, int]]:
    """Loops over tiles of these falling lengths, giving each one's start and length.

    A last tile moves back over its neighbour, unless a shorter one is enough. So the body must
    give the same result when it runs twice. The range is empty, or holds the shortest tile.
    """
    at, stop = index(start), index(stop)
    for length, shorter in itertools.pairwise([*lengths, 0]):
        wanted = ((stop - at).maximum(0) + (length - shorter - 1)) // length
        count = where(stop - start >= length, wanted, 0)
        for tile in loop(count):
            yield (at + tile * length).minimum(stop - length), length
        at += count * length
