"""Ops with regions. A region ends in `kiln.yield`, and may read any value from around it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.region import Region
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, maximum, require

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
    a boolean, and no step starts once it is false. With `reverse`, the numbers count down to 0.

    If the count is a size, the body may yield further values. The loop gives each of those for all
    steps, along a new first axis and in the order of the steps' numbers.
    """

    count: Value
    initial: tuple[Value, ...]
    body: Region
    conditional: bool = False
    reverse: bool = False

    @property
    def steps(self) -> int | None:
        """How many there are, if only the sizes decide that."""
        known = None if self.conditional else self.count.as_sizes
        return None if known is None else maximum(known[0], 0)

    @property
    def multiply_adds(self) -> int:
        body = (self.body.builder.read(operation) for operation in self.body.block)
        return sum(op.multiply_adds for op in body if op) * (
            1 if self.steps is None else self.steps
        )

    def infer_all(self) -> list[TensorSpec]:
        require(self.count.spec == COUNTER, f"the count must be one int64, not {self.count}")
        carried = [value.spec for value in self.initial]
        takes_them = self.body.argument_specs == [COUNTER, *carried]
        require(takes_them, f"the body must take the step's number and {list(self.initial)}")
        yielded, steps = self.body.result_specs, self.steps
        yields_them = carried == (yielded if steps is None else yielded[: len(carried)])
        require(yields_them, f"the body yields {self.body.results}, not {list(self.initial)}")
        has_condition = carried[:1] == [CONDITION]
        require(has_condition or not self.conditional, "the first carried value must be a boolean")
        stacked = yielded[len(carried) :]
        return carried + [TensorSpec((steps or 0, *x.shape), x.dtype) for x in stacked]

    def evaluate(self, count: Array, body: Evaluated, **initial: Array) -> list[Array]:
        carried = list(initial.values())
        stacks = [np.empty(x.shape, x.dtype) for x in self.infer_all()[len(carried) :]]
        for step in range(count)[:: -1 if self.reverse else 1]:
            if self.conditional and not carried[0]:
                break
            results = body(np.array(step, np.int64), *carried)
            carried = results[: len(carried)]
            for stack, result in zip(stacks, results[len(carried) :], strict=True):
                stack[step] = result
        return carried + stacks
