"""Searching, by comparing everything with everything."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.aten.arguments import Operand
from netkiln.importers.aten.promotion import promoted
from netkiln.importers.aten.registry import handles
from netkiln.support import require


@handles("isin")
def is_among(b: Builder, x: Operand, members: Operand, are_unique: bool, inverts: bool) -> Value:
    items, others = promoted(b, x, members)
    matches = b.equal(b.unsqueeze(items, -1), b.reshape(others, [others.size]))
    counts = b.reduce("sum", b.cast(matches, np.int32), [-1], keep=False)
    return b.equal(counts, 0) if inverts else counts > 0


@handles("searchsorted")
def place_in_sorted(
    b: Builder,
    rows: Value,
    x: Operand,
    is_narrow: bool,
    is_right: bool,
    side: str | None = None,
    order: Value | None = None,
) -> Value:
    """Counting needs no order. NaN comes after every number."""
    rows, items = promoted(b, rows, x)
    require(rows.rank == 1 or rows.rank == items.rank, f"cannot search {rows} for {items}")
    bounds, items = rows if rows.rank == 1 else b.unsqueeze(rows, -2), b.unsqueeze(items, -1)
    follows = bounds > items if is_right or side == "right" else bounds >= items
    precedes = b.cast(~follows, np.int32 if is_narrow else np.int64)
    return b.reduce("sum", precedes, [-1], keep=False)


@handles("bucketize")
def bucketize(b: Builder, x: Operand, bounds: Value, is_narrow: bool, is_right: bool) -> Value:
    return place_in_sorted(b, bounds, x, is_narrow, is_right)
