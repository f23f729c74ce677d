"""Ops with regions. A region ends in `kiln.yield`, and may read any value from around it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.region import Region
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, maximum, possibly, require
from netkiln.support.sizes import name_of

Evaluated: TypeAlias = Callable[..., list[Array]]  # a region, as the evaluator passes it
CONDITION, COUNTER = TensorSpec((), np.bool_), TensorSpec((), np.int64)


def sizes_taken(
    symbols: Sequence[str], declared: Iterable[TensorSpec], given: Iterable[TensorSpec]
) -> Iterator[tuple[str, int]]:
    """The size that each of an op's own symbols takes, where tensors stand for declared ones."""
    for own, spec in zip(declared, given, strict=True):
        sizes = zip(map(name_of, own.shape), spec.shape, strict=True)
        yield from ((name, size) for name, size in sizes if name in symbols)


def _can_be(
    declared: Sequence[TensorSpec], given: Sequence[TensorSpec], free: Sequence[str] = ()
) -> bool:
    """Sizes that are required to be equal may be written differently."""
    return len(declared) == len(given) and all(
        (own.dtype, len(own.shape)) == (spec.dtype, len(spec.shape))
        and all(
            name_of(a) in free or possibly(a == b)
            for a, b in zip(own.shape, spec.shape, strict=True)
        )
        for own, spec in zip(declared, given, strict=True)
    )


class Group(Op):
    """Ops that run as one kernel. Only the value that it yields reaches memory."""

    body: Region

    def infer(self) -> TensorSpec:
        fits = not self.body.argument_specs and len(self.body.results) == 1
        require(fits, "the body must take nothing, and yield one value")
        return self.body.result_specs[0]

    def evaluate(self, body: Evaluated) -> list[Array]:
        return body()


class If(Op):
    """The results of `then` if the condition holds, or else of `otherwise`. Only that one runs.

    Where the branches' sizes differ, the results have `types`, with one of `symbols` for each such
    size. The op defines those for the ops that follow.
    """

    condition: Value
    then: Region
    otherwise: Region
    types: tuple[TensorSpec, ...] = ()
    symbols: tuple[str, ...] = ()

    def infer_all(self) -> list[TensorSpec]:
        require(self.condition.spec == CONDITION, f"expected one boolean, not {self.condition}")
        then, otherwise = self.then, self.otherwise
        require(not then.argument_specs + otherwise.argument_specs, "a branch takes no arguments")
        types = list(self.types) or then.result_specs
        agree = _can_be(types, then.result_specs) and _can_be(types, otherwise.result_specs)
        require(agree, f"the branches yield {then.results} and {otherwise.results}")
        return types

    def evaluate(self, condition: Array, then: Evaluated, otherwise: Evaluated) -> list[Array]:
        return then() if condition else otherwise()

    def simplify(self) -> Sequence[Value] | None:
        known = None if self.symbols else self.condition.constant
        return None if known is None else (self.then if known else self.otherwise).inline()


class Loop(Op):
    """Runs `body` up to `count` times, and gives the values that it carries from step to step.

    The body takes the step's int64 number, from 0, and the carried values, which start as
    `initial`. It yields their successors. If the loop is `conditional`, the first carried value is
    a boolean, and no step starts once it is false. With `reverse`, the numbers count down to 0.

    If the count is a size, the body may yield further values. The loop gives each of those for all
    steps, along a new first axis and in the order of the steps' numbers.

    Where a carried value's size changes, the body takes it with one of `symbols` there, and the
    loop gives it with another, in `types`. The op defines those for the body and for what follows.
    """

    count: Value
    initial: tuple[Value, ...]
    body: Region
    conditional: bool = False
    reverse: bool = False
    types: tuple[TensorSpec, ...] = ()
    symbols: tuple[str, ...] = ()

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
        initial, taken = [value.spec for value in self.initial], self.body.argument_specs
        carried = list(self.types) or initial
        takes_them = _can_be(taken, [COUNTER, *initial]) and _can_be(carried, initial)
        require(takes_them, f"the body must take the step's number and {list(self.initial)}")
        yielded, steps = self.body.result_specs, self.steps
        yields_them = _can_be(
            taken[1:], yielded if steps is None else yielded[: len(carried)], self.symbols
        )
        require(yields_them, f"the body yields {self.body.results}, not {list(self.initial)}")
        has_condition = carried[:1] == [CONDITION]
        require(has_condition or not self.conditional, "the first carried value must be a boolean")
        stacked = yielded[len(carried) :]
        return carried + [TensorSpec((steps or 0, *x.shape), x.dtype) for x in stacked]

    def evaluate(self, count: Array, body: Evaluated, **initial: Array) -> list[Array]:
        carried, order = list(initial.values()), -1 if self.reverse else 1
        stacks: list[list[Array]] = [[] for _ in self.body.results[len(carried) :]]
        for step in range(count)[::order]:
            if self.conditional and not carried[0]:
                break
            results = body(np.array(step, np.int64), *carried)
            carried = results[: len(carried)]
            for stack, result in zip(stacks, results[len(carried) :], strict=True):
                stack.append(result)
        return carried + [np.array(stack[::order]) for stack in stacks]
