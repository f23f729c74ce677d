"""Evenly spaced positions along an axis."""

from typing import NamedTuple, Self

from netkiln.support import is_fixed, maximum, minimum, provably
from netkiln.support.limits import MOST_EXTENT
from netkiln.support.sizes import indicator


class Span(NamedTuple):
    """As `range`, for sizes that may be in symbols. The step is fixed."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> Self:
        return cls(start, maximum(-((start - stop) // int(step)), 0), step)

    @classmethod
    def sliced(cls, extent: int, start: int | None, stop: int | None, step: int = 1) -> Self:
        """As `range(extent)[start:stop:step]`."""
        low, high = (0, extent) if step > 0 else (-1, extent - 1)

        def clamped(bound: int | None, default: int) -> int:
            if bound is None:
                return default
            if is_fixed(bound) and abs(bound) >= MOST_EXTENT:
                return high if bound > 0 else low
            if provably(bound >= 0):
                return minimum(bound, high)
            from_end = maximum(bound + extent, low)
            return from_end + indicator(bound >= 0) * (minimum(bound, high) - from_end)

        first, last = (low, high) if step > 0 else (high, low)
        return cls.between(clamped(start, first), clamped(stop, last), step)
