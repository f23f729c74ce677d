"""Building the branches of a condition that is known only at run time."""

from collections.abc import Iterator
from contextlib import contextmanager

from netkiln.dialect import Builder, Value


class GuardedBuilder(Builder):
    """Both branches are always computed, so the one that is not taken must not fail the run."""

    guard: Value | None = None  # whether the run takes the branches that lead here

    @contextmanager
    def where(self, condition: Value) -> Iterator[None]:
        outer = self.guard
        self.guard = condition if outer is None else outer & condition
        try:
            yield
        finally:
            self.guard = outer

    def check(self, x: Value, condition: Value, message: str) -> Value:
        known = self.computed(condition)
        if known is not None and known.all():  # a guard would hide that `x` is known
            return x
        holds = condition if self.guard is None else condition | ~self.guard
        return super().check(x, holds, message)
