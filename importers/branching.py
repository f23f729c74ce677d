"""The conversion of a conditional, for every format that has one."""

from collections.abc import Callable
from typing import TypeVar

from netkiln.dialect import Builder, Value
from netkiln.support import quoted, require
from netkiln.support.sizes import HOW_TO_FIX, symbols_in

T = TypeVar("T")


class BranchingBuilder(Builder):
    """Where both branches are computed, the one that is not taken must not fail the run."""

    guard: Value | None = None  # whether the run takes the branches that lead here

    def branch(
        self, condition: Value, arm: Callable[[bool], T], merge: Callable[[Value, T, T], T]
    ) -> T:
        """`arm` builds the branch for one outcome, and `merge` selects between their results.

        If the condition is known, only the branch that is taken is built.
        """
        require(condition.dtype == bool, f"the condition must be a boolean, not {condition}")
        condition, outer, results = self.reshape(condition, ()), self.guard, []
        if (known := self.computed(condition)) is not None:
            return arm(bool(known))
        try:
            for outcome in True, False:
                holds = condition if outcome else ~condition
                self.guard = holds if outer is None else outer & holds
                results.append(arm(outcome))
        finally:
            self.guard = outer
        return merge(condition, *results)

    def check(self, x: Value, condition: Value, message: str) -> Value:
        known = self.computed(condition)
        if known is not None and known.all():  # a guard would hide that `x` is known
            return x
        holds = condition if self.guard is None else condition | ~self.guard
        return super().check(x, holds, message)


def depending_on(condition: Value) -> str:
    """Ends the message about branches whose results cannot be selected from."""
    if not condition.is_symbolic:
        return "depending on a tensor's values"
    return f"depending on {quoted(symbols_in(*condition.as_sizes or ()))}; {HOW_TO_FIX}"
