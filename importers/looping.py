"""The conversion of a loop, for every format that has one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.control import COUNTER
from netkiln.dialect.region import Region
from netkiln.dialect.scope import Nest, Scope
from netkiln.importers.branching import ChangingSizes, known_truth, truth
from netkiln.importers.compositions.selection import measured, rows_like
from netkiln.support import DType, Shape, TensorSpec, provably, require


class Step(NamedTuple):
    carried: Sequence[Value]
    stacked: Sequence[Value] = ()
    goes_on: Value | None = None  # None for always


Body: TypeAlias = Callable[[Value, list[Value]], Step]
_Axis: TypeAlias = tuple[int, int]  # of a carried value, by its position

_ENCLOSING: ContextVar[tuple[Value, ...]] = ContextVar("enclosing_steps", default=())


def enclosing_steps() -> tuple[Value, ...]:
    """The step's number in each loop around the insertion point, from the outermost."""
    return _ENCLOSING.get()


def loop(
    b: Builder,
    step: Body,
    initial: Sequence[Value],
    *,
    count: Value | int | None = None,
    condition: Value | None = None,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """The values carried after the last step, and the stacked ones along a new first axis.

    `condition` says whether there is a first step. `step` is called until the form of the loop is
    found, which is a few times at most, so it must leave no trace.
    """
    form = _Form(b, step, initial, count, condition, reverse)
    while (results := form.attempt()) is None:
        pass
    return results


@contextmanager
def rehearsal(b: Builder) -> Iterator[tuple[Value, Nest]]:
    """Gives a step's number, in a body that is thrown away. It shows what shapes a step makes."""
    body, scope = Region.new(b, COUNTER), Scope.current()
    with scope.within(nest := scope.nest(body.block)):
        yield body.arguments[0], nest


def empty_stack(b: Builder, nest: Nest, row: Shape, dtype: DType) -> Value:
    """For rows that a body makes. A size that only the body knows is 0."""
    return b.full((0, *(0 if nest.defines(size) else size for size in row)), 0, dtype)


class _Form:
    """Starts from the simplest loop, and widens it by what each attempt at the body shows."""

    def __init__(
        self,
        b: Builder,
        step: Body,
        initial: Sequence[Value],
        count: Value | int | None,
        condition: Value | None,
        reverse: bool,
    ) -> None:
        self._b, self._step, self._initial, self._reverse = b, step, list(initial), reverse
        self._scope, self._count = Scope.current(), count
        self._starts = b.constant(True) if condition is None else truth(b, condition)
        self._is_conditional = count is None or not known_truth(b, self._starts)
        self._growing: list[Value] = []  # the stacks, if they are carried and joined to
        self._changing: dict[_Axis, tuple[str, str]] = {}  # those that change alike share a key

    def attempt(self) -> tuple[list[Value], list[Value]] | None:
        b, sizes = self._b, ChangingSizes(self._scope)
        starts = [self._starts] * self._is_conditional
        initial = [*self._initial, *self._growing]
        specs = self._specs(initial, sizes)
        body = Region.new(b, COUNTER, *(x.spec for x in starts), *specs)
        nest = self._scope.nest(body.block, sizes.names)
        number, *arguments = body.arguments
        carried = arguments[len(starts) :]
        with self._scope.within(nest):
            step = self._stepped(number, carried[: len(self._initial)])
            goes_on = b.constant(True) if step.goes_on is None else truth(b, step.goes_on)
            stops = not known_truth(b, goes_on)
            grown = map(self._grown, carried[len(self._initial) :], step.stacked)
            following = [*step.carried, *grown]
            stacked = [] if self._growing else list(step.stacked)
            body.finish([*[goes_on] * len(starts), *following, *stacked])
            is_wider = self._widen_sizes(initial, carried, following)
        if self._widen_form(nest, stacked, stops=stops) or is_wider:
            return None
        if not initial and not stacked:
            return [], []
        count = self._counter(is_measured=bool(stacked))
        op = ops.Loop(
            count, (*starts, *initial), body, bool(starts), self._reverse, (), sizes.names
        )
        final = ChangingSizes(self._scope)
        types = *(x.spec for x in starts), *self._specs(initial, final)
        results = final.emit(b, op, types)[len(starts) :]
        return list(results[: len(self._initial)]), list(results[len(self._initial) :])

    def _stepped(self, number: Value, carried: list[Value]) -> Step:
        token = _ENCLOSING.set((*enclosing_steps(), number))
        try:
            step = self._step(number, carried)
        finally:
            _ENCLOSING.reset(token)
        require(len(step.carried) == len(carried), "its body gives another number of values")
        return step

    def _specs(self, initial: Sequence[Value], sizes: ChangingSizes) -> list[TensorSpec]:
        def size_of(axis: _Axis, size: int) -> int:
            return sizes.symbol(self._changing[axis]) if axis in self._changing else size

        return [
            TensorSpec([size_of((at, axis), n) for axis, n in enumerate(x.shape)], x.dtype)
            for at, x in enumerate(initial)
        ]

    def _grown(self, stack: Value, row: Value) -> Value:
        b = self._b
        parts = [rows_like(b, stack, row), b.unsqueeze(row, 0)]
        return b.concat(parts[:: -1 if self._reverse else 1], 0)

    def _widen_sizes(self, initial: list[Value], old: list[Value], new: list[Value]) -> bool:
        """Sizes keep one symbol while they start alike and each step changes them alike."""
        before, changes = len(set(self._changing.values())), {}
        for at, (first, x, y) in enumerate(zip(initial, old, new, strict=True)):
            are_alike = (x.dtype, x.rank) == (y.dtype, y.rank)
            require(are_alike, f"a step turns {first} into {y}, which differs in type or in rank")
            for axis, sizes in enumerate(zip(x.shape, y.shape, strict=True)):
                if (at, axis) in self._changing or not provably(sizes[0] == sizes[1]):
                    changes[at, axis] = str(sizes[0]), str(sizes[1])
        is_wider = len(changes) > len(self._changing) or len(set(changes.values())) > before
        if is_wider:
            self._changing = changes
        return is_wider

    def _widen_form(self, nest: Nest, stacked: list[Value], *, stops: bool) -> bool:
        """A stack can be laid out beforehand only if its length and its rows' shape are known."""
        was_conditional, self._is_conditional = self._is_conditional, self._is_conditional or stops
        if stacked and (self._is_conditional or any(nest.defines(*x.shape) for x in stacked)):
            self._growing = [empty_stack(self._b, nest, x.shape, x.dtype) for x in stacked]
            return True
        return self._is_conditional != was_conditional

    def _counter(self, *, is_measured: bool) -> Value:
        b, count = self._b, np.iinfo(np.int64).max if self._count is None else self._count
        if isinstance(count, Value):
            if not is_measured:
                return b.reshape(b.cast(count, COUNTER.dtype), ())
            count = measured(b, count)
        return b.constant(count, COUNTER.dtype)
