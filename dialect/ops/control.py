"""Ops with regions. A region ends in `kiln.yield`, and may read any value from around it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.region import Region
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, require

Evaluated: TypeAlias = Callable[..., list[Array]]  # a region, as the evaluator passes it
CONDITION, COUNTER = TensorSpec((), np.bool_), TensorSpec((), np.int64)


class Group(Op):
    """Ops that run as one kernel. Only the value that it yields reaches memory."""

    body: Region

    def infer(self) -> TensorSpec:
        fits = not self.body.argument_specs and len(self.body.results) == 1
        require(fits, "the body must take nothing, and yield one value")
        return self.body.result_specs[0]

    def evaluate(self, body: Evaluated) -> Array:
        return body()[0]


class If(Op):
    """The results of `then` if the condition holds, or else of `otherwise`. Only that one runs."""

    condition: Value
    then: Region
    otherwise: Region

    def infer_all(self) -> list[TensorSpec]:
        require(self.condition.spec == CONDITION, f"expected one boolean, not {self.condition}")
        then, otherwise = self.then, self.otherwise
        require(not then.argument_specs + otherwise.argument_specs, "a branch takes no arguments")
        agree = then.result_specs == otherwise.result_specs
        require(agree, f"the branches yield {then.results} and {otherwise.results}")
        return then.result_specs

    def evaluate(self, condition: Array, then: Evaluated, otherwise: Evaluated) -> list[Array]:
        return then() if condition else otherwise()

    def simplify(self) -> Sequence[Value] | None:
        known = self.condition.constant
        return None if known is None else (self.then if known else self.otherwise).inline()


class Loop(Op):
    """Runs `body` up to `count` times, and gives the values that it carries from step to step.

    The body takes the step's int64 number, from 0, and the carried values, which start as
    `initial`. It yields their successors. If the loop is `conditional`, the first carried value is
    a boolean, and no step starts once it is false.
    """

    count: Value
    initial: tuple[Value, ...]
    body: Region
    conditional: bool = False

    def infer_all(self) -> list[TensorSpec]:
        require(self.count.spec == COUNTER, f"the count must be one int64, not {self.count}")
        carried = [value.spec for value in self.initial]
        takes_them = self.body.argument_specs == [COUNTER, *carried]
        require(takes_them, f"the body must take the step's number and {list(self.initial)}")
        yields_them = self.body.result_specs == carried
        require(yields_them, f"the body yields {self.body.results}, not {list(self.initial)}")
        has_condition = carried[:1] == [CONDITION]
        require(has_condition or not self.conditional, "the first carried value must be a boolean")
        return carried

    def evaluate(self, count: Array, body: Evaluated, **initial: Array) -> list[Array]:
        carried = list(initial.values())
        for step in range(count):
            if self.conditional and not carried[0]:
                break
            carried = body(np.array(step, np.int64), *carried)
        return carried
