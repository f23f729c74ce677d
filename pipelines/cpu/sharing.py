"""Splits a range of work into nearly equal parts."""

from collections.abc import Iterator

from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import Index, Register


def share(part: Index, parts: int, total: int) -> tuple[Index, Index]:
    """The range of one of `parts` nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts


def pieces(
    total: int, most: int, *, carrying: list[Register] | None = None
) -> Iterator[tuple[Index, int]]:
    """Loops over nearly equal pieces, giving each one's start and length."""
    count = ceil_div(total, most)
    length, longer = divmod(total, count)
    for piece in loop(longer, carrying=carrying):
        yield piece * (length + 1), length + 1
    for piece in loop(count, start=longer, carrying=carrying):
        yield piece * length + longer, length
