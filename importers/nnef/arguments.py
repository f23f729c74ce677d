"""Converts arguments to what a handler's annotations ask for."""

import typing
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.arguments import choices_of, fitted
from netkiln.importers.nnef.builder import Datum, NnefBuilder, described, flattened
from netkiln.support import require
from netkiln.support.limits import MOST_ITEMS, check_limit

Ints: TypeAlias = Sequence[int]
Padding: TypeAlias = Sequence[tuple[int, int]]


def convert(b: NnefBuilder, datum: Datum, annotation: Any) -> Any:
    return fitted(datum, annotation, partial(adapted, b))


def adapted(b: NnefBuilder, datum: Datum, annotation: Any) -> Any:
    """A literal serves as a tensor, and tract nests its attributes at will."""
    if Value in choices_of(annotation):
        return b.tensor(datum)
    if annotation == Sequence[Value]:
        return datum
    items = flattened(datum := known(b, datum))
    if annotation == Padding:
        return datum if isinstance(datum, list) else items
    if annotation == tuple[int, int]:
        require(len(items) == 2, f"expected a pair, not {described(datum)}")
        return tuple(convert(b, item, int) for item in items)
    if typing.get_origin(annotation) is Sequence:
        return items
    item: Any = items[0] if len(items) == 1 else datum
    is_whole = isinstance(item, float) and item.is_integer()
    return int(item) if is_whole and annotation is int else item


def known(b: NnefBuilder, datum: Datum) -> Datum:
    """Without tensors. tract passes constant ones as attributes."""
    if isinstance(datum, list):
        return [known(b, item) for item in datum]
    if not isinstance(datum, Value):
        return datum
    if datum.is_symbolic and datum.rank < 2:
        sizes: list[Datum] = [*b.known_sizes(datum)]
        return sizes if datum.rank else sizes[0]
    check_limit(datum.size, MOST_ITEMS, "items of an array")
    plain: Datum = b.known(datum).tolist()
    return plain
