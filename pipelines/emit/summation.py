"""Blocked summation, for every float sum that a loop of netkiln's keeps in registers.

A running sum rounds each term to its own last place, and so loses more the longer it runs. Here no
sum takes more than `BLOCK` terms. The sums of blocks are the terms of the next level:

    for each block:
        partial = 0
        for each step of the block:  partial += term(step)
        total += partial
"""

import math
from collections.abc import Iterator

from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import Index, Register, index
from netkiln.support import Kind, is_fixed, sizes

BLOCK = 256


def summing(
    stop: Index,
    sums: list[Register],
    *,
    start: Index = 0,
    most: int | None = None,
    terms: int = 1,
    block: int = BLOCK,
    others: int = 0,
    steps: int | None = None,
) -> Iterator[Index]:
    """As `loop`, for a body that adds `terms` terms to each of the `sums`. It is emitted once.

    `most` bounds the number of steps, unless the ends are known. The list ends in so many `others`,
    which are carried and not summed.
    """
    if most is None:
        assert not isinstance(start, Register) and not isinstance(stop, Register)
        most = stop - start
    # A nest for a number in symbols counts as its outermost loop alone.
    steps = steps if is_fixed(most) else most
    most, terms = most if is_fixed(most) else at_most(most), at_most(terms)
    if most * terms <= block or most == 1 or sums[0].kind is not Kind.FLOAT:
        yield from loop(stop, start=start, carrying=sums, steps=steps)
        return
    blocks = min(math.ceil(most / max(block // terms, 1)), block)
    span, totals = math.ceil(most / blocks), list(sums)
    count, summed = stop - start, len(sums) - others
    for number in loop((count + span - 1) // span, carrying=totals, steps=steps):
        first = start + number * span
        sums[:] = *(total.like(0) for total in totals[:summed]), *totals[summed:]
        if span == 1:
            yield first
        else:
            is_whole = isinstance(count, int) and count % span == 0
            length = span if is_whole else index(stop - first).minimum(span)
            for step in summing(
                length, sums, most=span, terms=terms, block=block, others=others, steps=steps and 1
            ):
                yield first + step
        totals[:] = *map(Register.__add__, totals, sums[:summed]), *sums[summed:]
    sums[:] = totals


def at_most(steps: int) -> int:
    """For a number in symbols, one that takes three levels. The outermost takes any excess."""
    return min(sizes.most(steps), BLOCK**3)


def terms_of(steps: int) -> int:
    """How many terms a `summing` of so many steps adds to the sums that it is given."""
    steps = at_most(steps)
    return steps if steps <= BLOCK else min(math.ceil(steps / BLOCK), BLOCK)
