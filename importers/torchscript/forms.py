"""How a script's data pass as plain values out of a branch, or on to the next step or run.

A form starts as narrow as can be, and is widened until it covers every datum that may pass.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.ops.checks import with_size
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.promotion import converted, result_type
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript import lists
from netkiln.importers.torchscript.lists import Run, is_number
from netkiln.importers.torchscript.script import Module
from netkiln.importers.torchscript.snapshot import UNINITIALIZED, Snapshot
from netkiln.importers.unavailable import Unavailable
from netkiln.support import DType, Shape, is_float, provably
from netkiln.support.sizes import Expression

if TYPE_CHECKING:
    from netkiln.importers.torchscript.builder import ScriptBuilder


@dataclass(frozen=True, eq=False)
class Form:
    b: ScriptBuilder
    outside: Snapshot

    def widened(self, datum: Any) -> Form:
        """Itself, if it covers the datum."""
        return self

    def values(self, datum: Any) -> list[Value]:
        return []

    def built(self, values: Iterator[Value]) -> Any:
        raise NotImplementedError

    def leaves(self) -> Iterator[Form]:
        yield self

    def _blank(self, shape: Shape, dtype: DType) -> Value:
        """For a datum that nothing will read."""
        return self.b.full(tuple(0 if self.outside.is_inner(n) else n for n in shape), 0, dtype)

    def _misfit(self, own: object, other: object) -> Misfit:
        if isinstance(other, Unavailable):
            return Misfit(self.b, self.outside, other)
        reason = f"it is {own!r:.60} or {other!r:.60}, depending on the run"
        return Misfit(self.b, self.outside, Unavailable(reason))


def _are_same(one: Any, other: Any) -> bool:
    is_plain = isinstance(one, int | float | str | Expression) and type(one) is type(other)
    return one is other or (is_plain and repr(one) == repr(other))


@dataclass(frozen=True, eq=False)
class Same(Form):
    """It is always this datum, so nothing has to pass."""

    datum: Any

    def widened(self, datum: Any) -> Form:
        if _are_same(self.datum, datum):
            return self
        if self.datum is UNINITIALIZED:
            return self._alone(datum)
        if datum is UNINITIALIZED:
            return self._alone(self.datum)
        opened = self._opened(self.datum, lambda item: replace(self, datum=item))
        return self._misfit(self.datum, datum) if opened is None else opened.widened(datum)

    def built(self, values: Iterator[Value]) -> Any:
        return self.datum

    def _alone(self, datum: Any) -> Form:
        """Only a known datum can be taken out of the region that made it."""
        if datum is None or isinstance(datum, int | float | str | Module | Unavailable):
            return self if datum is self.datum else replace(self, datum=datum)
        if isinstance(datum, list) and lists.has_run(datum):
            return Growing.covering(self, [], datum)
        return self._opened(datum, self._alone) or self._misfit(UNINITIALIZED, datum)

    def _opened(self, datum: Any, form_of: Callable[[Any], Form]) -> Form | None:
        b, outside = self.b, self.outside
        match datum:
            case Value():
                return Contents(b, outside)
            case Tensor():
                return OneTensor(b, outside, datum)
            case Unavailable():
                return Misfit(b, outside, datum)
            case tuple() | list() | dict() | ComplexTensor():
                b.note_undecided(datum)
                return Items(b, outside, datum, list(map(form_of, _items_of(datum))))
        return OneNumber(b, outside, datum, _wide_type(datum)) if is_number(datum) else None


@dataclass(frozen=True, eq=False)
class Misfit(Form):
    """No one form covers the data, which matters only if something reads them."""

    result: Unavailable

    def built(self, values: Iterator[Value]) -> Any:
        return self.result


@dataclass(frozen=True, eq=False)
class Contents(Form):
    """Of a tensor's memory."""

    def values(self, datum: Any) -> list[Value]:
        return [datum]

    def built(self, values: Iterator[Value]) -> Any:
        return next(values)


def _wide_type(number: Any) -> DType:
    return np.dtype(np.float64) if is_float(own := result_type(number)) else own


@dataclass(frozen=True, eq=False)
class OneNumber(Form):
    example: Any
    dtype: DType

    def widened(self, datum: Any) -> Form:
        fits = datum is UNINITIALIZED or (is_number(datum) and _wide_type(datum) == self.dtype)
        return self if fits else self._misfit(self.example, datum)

    def values(self, datum: Any) -> list[Value]:
        return [converted(self.b, 0 if datum is UNINITIALIZED else datum, self.dtype)]

    def built(self, values: Iterator[Value]) -> Any:
        return self.b.number(next(values))


@dataclass(frozen=True, eq=False)
class Aliasing(Form):
    """What it builds may share memory with any tensor that it covers, and so with its example."""

    example: Tensor


@dataclass(frozen=True, eq=False)
class OneTensor(Aliasing):
    def widened(self, datum: Any) -> Form:
        if datum is UNINITIALIZED:
            return self
        if not isinstance(datum, Tensor) or _kind(datum) != _kind(self.example):
            return self._misfit(self.example, datum)
        self.example.may_alias([datum])
        return self

    def values(self, datum: Any) -> list[Value]:
        spec = self.example.spec
        return [self._blank(spec.shape, spec.dtype) if datum is UNINITIALIZED else datum.value]

    def built(self, values: Iterator[Value]) -> Any:
        return Tensor.possible_view(next(values), [self.example], self.example.encoding)


def _kind(tensor: Tensor) -> object:
    return tensor.rank, tensor.spec.dtype, tensor.encoding


def _items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


@dataclass(frozen=True, eq=False)
class Items(Form):
    """A container that keeps its length, or the parts of a complex tensor."""

    example: Any
    forms: list[Form]

    def widened(self, datum: Any) -> Form:
        if datum is UNINITIALIZED:
            return self._with([datum] * len(self.forms))
        if type(datum) is not type(self.example):
            return self._misfit(self.example, datum)
        self.b.note_undecided(datum)
        if isinstance(datum, list) and not self._lines_up(datum):
            return self._growing(datum)
        if len(_items_of(datum)) != len(self.forms) or (
            isinstance(datum, dict) and [*datum] != [*self.example]
        ):
            return self._misfit(self.example, datum)
        return self._with(_items_of(datum))

    def values(self, datum: Any) -> list[Value]:
        items = [datum] * len(self.forms) if datum is UNINITIALIZED else _items_of(datum)
        return [x for form, item in zip(self.forms, items, strict=True) for x in form.values(item)]

    def built(self, values: Iterator[Value]) -> Any:
        items = [form.built(values) for form in self.forms]
        if isinstance(self.example, ComplexTensor):
            return ComplexTensor(*items)
        is_dict = isinstance(self.example, dict)
        result = type(self.example)(zip(self.example, items, strict=True) if is_dict else items)
        self.b.note_undecided(result)
        return result

    def leaves(self) -> Iterator[Form]:
        return (leaf for form in self.forms for leaf in form.leaves())

    def _with(self, items: Sequence[Any]) -> Form:
        forms = [form.widened(item) for form, item in zip(self.forms, items, strict=True)]
        return self if forms == self.forms else replace(self, forms=forms)

    def _lines_up(self, items: list[Any]) -> bool:
        return len(items) == len(self.forms) and all(
            own is other or not lists.has_run([own, other])
            for own, other in zip(self.example, items, strict=True)
        )

    def _growing(self, items: list[Any]) -> Form:
        kept = itertools.takewhile(lambda form: isinstance(form, Same), self.forms)
        prefix = _common_prefix(self.example[: len(list(kept))], items)
        return Growing.covering(self, prefix, [*self.example, *items[len(prefix) :]])


def _common_prefix(one: list[Any], other: list[Any]) -> list[Any]:
    return one[: len(list(itertools.takewhile(bool, map(_are_same, one, other))))]


@dataclass(frozen=True, eq=False)
class Growing(Aliasing):
    """A list whose length varies. What follows the `prefix` passes as a `Run`."""

    prefix: list[Any]
    shape: Shape  # of an item
    holds_numbers: bool
    axis: int | None = None  # along which the items may differ

    @staticmethod
    def covering(like: Form, prefix: list[Any], items: list[Any]) -> Form:
        first = items[len(prefix)]
        if is_number(first):
            example = Tensor(like.b.constant(0, _wide_type(first)))
        elif isinstance(first, Run | Tensor):
            (example,) = lists.tensors_in([first])
        else:
            return like._misfit(prefix, items)
        shape, holds_numbers = _item_shape(first), lists.holds_numbers([first])
        return Growing(like.b, like.outside, example, prefix, shape, holds_numbers).widened(items)

    def widened(self, datum: Any) -> Form:
        if datum is UNINITIALIZED:
            return self
        if not isinstance(datum, list):
            return self._misfit([*self.prefix, self.example], datum)
        self.b.note_undecided(datum)
        prefix = _common_prefix(self.prefix, datum)
        items, axes = [*self.prefix[len(prefix) :], *datum[len(prefix) :]], {self.axis}
        for item in items:
            if not self._admits(item):
                return self._misfit([self.example], [item])
            axes.update(self._differing_axes(item))
        axis, *others = axes - {None} or {None}
        if others:
            reason = "the tensors that a list gains may differ in size along more than one axis"
            return Misfit(self.b, self.outside, Unavailable(reason))
        self.example.may_alias(lists.tensors_in(items))
        is_covered = len(prefix) == len(self.prefix) and axis == self.axis
        return self if is_covered else replace(self, prefix=prefix, axis=axis)

    def values(self, datum: Any) -> list[Value]:
        items = [] if datum is UNINITIALIZED else datum[len(self.prefix) :]
        dtype, axis = self.example.spec.dtype, self.axis
        if axis is None:
            return [lists.stacked(self.b, items) if items else self._blank((0, *self.shape), dtype)]
        if items:
            return list(lists.joined(self.b, items, axis))
        return [self._blank(with_size(self.shape, axis, 0), dtype), self.b.constant([], np.int64)]

    def built(self, values: Iterator[Value]) -> Any:
        cells = Tensor.possible_view(next(values), [self.example])
        lengths = None if self.axis is None else next(values)
        result = [*self.prefix, Run(cells, self.holds_numbers, self.axis or 0, lengths)]
        self.b.note_undecided(result)
        return result

    def _admits(self, item: Any) -> bool:
        if is_number(item):
            return self.holds_numbers and _wide_type(item) == self.example.spec.dtype
        return (
            isinstance(item, Run | Tensor)
            and (tensor := lists.tensors_in([item])[0]).encoding is None
            and tensor.spec.dtype == self.example.spec.dtype
            and len(_item_shape(item)) == len(self.shape)
        )

    def _differing_axes(self, item: Any) -> Iterator[int]:
        if isinstance(item, Run) and item.lengths is not None:
            yield item.axis
        for axis, (own, other) in enumerate(zip(self.shape, _item_shape(item), strict=True)):
            if self.outside.is_inner(own, other) or not provably(own == other):
                yield axis


def _item_shape(item: Any) -> Shape:
    if isinstance(item, Run):
        return item.cells.shape[item.lengths is None :]
    return item.shape if isinstance(item, Tensor) else ()
