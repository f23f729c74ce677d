"""The conversion of a conditional, for every format that has one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.region import Region
from netkiln.dialect.scope import Place, Scope
from netkiln.support import TensorSpec, is_fixed, provably, require
from netkiln.support.sizes import strict_equality, symbol


def known_truth(b: Builder, condition: Value) -> bool | None:
    known = b.computed(truth(b, condition))
    return None if known is None else bool(known)


def truth(b: Builder, condition: Value) -> Value:
    require(condition.dtype == bool, f"the condition must be a boolean, not {condition}")
    return b.reshape(condition, ())


class Branches:
    """A `kiln.if` in the making. What an arm emits or measures cannot be used outside it."""

    def __init__(self, b: Builder, condition: Value) -> None:
        self._b, self._condition, self._scope = b, truth(b, condition), Scope.current()
        self._regions = {holds: Region.new(b) for holds in (True, False)}
        self._nests = {holds: self._scope.nest(x.block) for holds, x in self._regions.items()}

    def arm(self, holds: bool) -> AbstractContextManager[None]:
        """Directs the builder to the end of one arm."""
        return self._scope.within(self._nests[holds])

    def join(self, then: Sequence[Value | None], otherwise: Sequence[Value | None]) -> list[Value]:
        """The values of the arm that is taken. None stands for one that nothing will read."""
        require(len(then) == len(otherwise), "the branches give different numbers of values")
        pairs = list(zip(then, otherwise, strict=True))
        differing = [at for at, (x, y) in enumerate(pairs) if not _is_same(x, y)]
        joined = self._emit([pairs[at] for at in differing]) if differing else ()
        results = dict(enumerate(then)) | dict(zip(differing, joined, strict=True))
        return [result for result in results.values() if result is not None]

    def _emit(self, pairs: Sequence[tuple[Value | None, Value | None]]) -> Sequence[Value]:
        yielded = {}
        for holds, region in self._regions.items():
            with self.arm(holds):
                yielded[holds] = [self._given(*pair[:: 1 if holds else -1]) for pair in pairs]
            region.finish(yielded[holds])
        symbols = ChangingSizes(self._scope)
        types = tuple(map(symbols.covering, yielded[True], yielded[False]))
        op = ops.If(self._condition, self._regions[True], self._regions[False])
        return symbols.emit(self._b, op, types)

    def _given(self, own: Value | None, other: Value | None) -> Value:
        if own is not None:
            return own
        assert other is not None, "one arm at least must give each value"
        shape = tuple(0 if self._is_inner(size) else size for size in other.shape)
        return self._b.full(shape, 0, other.dtype)

    def _is_inner(self, size: int) -> bool:
        return self._nests[True].defines(size)


def _is_same(lhs: Value | None, rhs: Value | None) -> bool:
    return lhs is not None and rhs is not None and lhs.handle == rhs.handle


class ChangingSizes:
    """The symbols that a branch or a loop defines: one for each way in which a size changes."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._names: dict[tuple[str, str], str] = {}

    def covering(self, one: Value, other: Value) -> TensorSpec:
        are_alike = (one.dtype, one.rank) == (other.dtype, other.rank)
        require(are_alike, f"it gives {one} or {other}, which differ in type or in rank")
        return TensorSpec(map(self._either, one.shape, other.shape), one.dtype)

    def _either(self, one: int, other: int) -> int:
        if provably(one == other):
            return other if is_fixed(other) else one
        return self.symbol((str(one), str(other)))

    def symbol(self, key: tuple[str, str]) -> int:
        if key not in self._names:
            self._names[key] = self._scope.new_symbol()
        return symbol(self._names[key])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._names.values())

    def emit(
        self, b: Builder, op: ops.If | ops.Loop, types: tuple[TensorSpec, ...]
    ) -> Sequence[Value]:
        if self._names:
            op = op.replace(types=types, symbols=op.symbols + self.names)
        with strict_equality(False):
            results = b.create(op, op.infer_all())
        operation = results[0].handle.owner
        self._scope.define(self.names, Place(operation.operation.block, operation))
        return results
