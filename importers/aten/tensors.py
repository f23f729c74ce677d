"""PyTorch's mutable tensors and their views, on top of immutable values."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.layout import inverse
from netkiln.dialect.ops.checks import normalize_axis, with_size
from netkiln.dialect.spans import Span
from netkiln.dialect.strides import Strided
from netkiln.support import NetkilnError, Shape, TensorSpec, is_fixed, provably, require
from netkiln.support.sizes import strict_equality


class Encoding(NamedTuple):
    """Of a quantized tensor: `real = scale * (code - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share."""

    value: Value
    is_constant: bool  # of the model, which nothing may change
    has_known_strides: bool
    possible_aliases: list[Memory] = field(default_factory=list)
    is_in_doubt: bool = False  # since a possible alias has been written to


class _View(NamedTuple):
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value]  # the whole, given it and the view's new contents


class Tensor:
    """A chain of views of some memory."""

    def __init__(
        self,
        value: Value,
        encoding: Encoding | None = None,
        *,
        is_constant: bool = False,
        has_known_strides: bool = True,
    ) -> None:
        self.encoding = encoding
        self.stands_for_number = False  # as tracing writes `x * 2`
        self.memory = Memory(value, is_constant, has_known_strides)
        self._views: tuple[_View, ...] = ()
        self._strided = Strided.dense(value.shape)
        self._seen, self._value = value, value

    def __repr__(self) -> str:
        return f"{'quantized ' * bool(self.encoding)}{self.spec}"

    @property
    def spec(self) -> TensorSpec:
        return self._value.spec

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether it certainly is."""
        with strict_equality(False):
            return self.memory.has_known_strides and self._strided.is_dense

    @property
    def value(self) -> Value:
        require(
            not self.memory.is_in_doubt,
            "it reads a tensor that may or may not share memory with one that was changed in "
            "place; clone() that one before changing it",
        )
        if self._seen is not self.memory.value:
            self._seen, self._value = self.memory.value, self._stages()[-1]
        return self._value

    def assign(self, value: Value) -> None:
        """Writes through the views."""
        require(
            not self.memory.is_constant,
            "it changes one of the model's constants, so each run would differ from the last",
        )
        written = value
        for view, whole in zip(reversed(self._views), reversed(self._stages()[:-1]), strict=True):
            value = view.write(whole, value)
        self.memory.value, self._seen, self._value = value, value, written
        for memory in self.memory.possible_aliases:
            memory.is_in_doubt |= memory is not self.memory

    def become(self, other: Tensor) -> None:
        vars(self).update(vars(other))

    def is_alike(self, other: Tensor) -> bool:
        """Whether it is a `copy.copy` of the other, and neither has become another since."""
        return self.memory is other.memory and self._views is other._views

    @staticmethod
    def possible_view(
        value: Value, of: Iterable[Tensor], encoding: Encoding | None = None
    ) -> Tensor:
        """After a write to it or to its sources, the others can no longer be read."""
        result = Tensor(value, encoding, has_known_strides=False)
        result.may_alias(of)
        return result

    def may_alias(self, others: Iterable[Tensor]) -> None:
        memories = [tensor.memory for tensor in (self, *others)]
        group = list({m: None for one in memories for m in (one, *one.possible_aliases)})
        for memory in group:
            memory.possible_aliases = group

    def copied(self) -> Tensor:
        """Into contiguous memory."""
        return Tensor(self.value, self.encoding)

    def contiguous(self) -> Tensor:
        if self.is_contiguous:
            return self
        duplicate = self.copied()
        if not (self.memory.has_known_strides and is_fixed(*self.shape)):  # an axis may be 1
            duplicate.may_alias([self])
        return duplicate

    def reshaped(self, shape: Iterable[int], *, must_alias: bool = False) -> Tensor:
        """A view if the strides allow one, and a copy otherwise."""
        b = self._value.builder
        new, old = b.reshape(self._value, shape).shape, self.shape
        view = _View(lambda x: b.reshape(x, new), lambda _, part: b.reshape(part, old))
        with strict_equality(False):
            must_alias |= [n for n in new if n != 1] == [n for n in old if n != 1]
            strided = self._strided.reshaped(new)
        if must_alias or (strided and self.memory.has_known_strides):
            return self._through(view, strided or Strided.dense(new))
        return self.contiguous()._through(view, Strided.dense(new))

    def permuted(self, axes: Iterable[int]) -> Tensor:
        b, order = self._value.builder, [normalize_axis(axis, self.rank) for axis in axes]
        require(sorted(order) == list(range(self.rank)), f"{order} is no order of {self}'s axes")
        view = _View(lambda x: b.transpose(x, order), lambda _, x: b.transpose(x, inverse(order)))
        return self._through(view, self._strided.transposed(order))

    def sliced(self, axis: int, cells: Span) -> Tensor:
        b, axis = self._value.builder, normalize_axis(axis, self.rank)
        extent, (start, length, step) = self.shape[axis], cells

        def write(whole: Value, part: Value) -> Value:
            if provably(length == 0):
                return whole
            if step == 1:
                before, after = (
                    b.slice(whole, axis, *at) for at in ((0, start), (start + length, extent))
                )
                return b.concat([before, part, after], axis)
            sources = np.arange(extent)
            sources[start::step][:length] = extent + np.arange(length)
            return b.gather(b.concat([whole, part], axis), sources, axis)

        strided = self._strided_along(axis, length, step)
        return self._through(_View(lambda x: b.take(x, axis, cells), write), strided)

    def picked(self, axis: int, positions: Value, *, are_adjacent: bool = True) -> Tensor:
        """As `sliced`, for a vector of distinct positions that only a run knows."""
        b, axis = self._value.builder, normalize_axis(axis, self.rank)

        def write(whole: Value, part: Value) -> Value:
            rows, updates = (b.move_axis(x, axis, 0) for x in (whole, part))
            return b.move_axis(b.scatter(rows, positions, updates, "replace"), 0, axis)

        strided = self._strided_along(axis, positions.size, 1 if are_adjacent else 2)
        return self._through(_View(lambda x: b.gather(x, positions, axis), write), strided)

    def _strided_along(self, axis: int, length: int, step: int) -> Strided:
        strides = self._strided.strides
        return Strided(
            with_size(self.shape, axis, length), with_size(strides, axis, strides[axis] * step)
        )

    def expanded(self, shape: Sequence[int]) -> Tensor:
        b, old = self._value.builder, self.shape
        new = b.broadcast(self._value, shape).spec

        def write(whole: Value, part: Value) -> Value:
            if new.size != whole.size:
                raise NetkilnError("it writes through an expanded view, whose elements overlap")
            return b.reshape(part, old)

        view = _View(lambda x: b.broadcast(x, new.shape), write)
        return self._through(view, self._with_rank(len(new.shape)).broadcast(new.shape))

    def _with_rank(self, rank: int) -> Strided:
        added = rank - self.rank
        return Strided((1,) * added + self.shape, (0,) * added + self._strided.strides)

    def _through(self, view: _View, strided: Strided) -> Tensor:
        value, result = view.read(self.value), copy.copy(self)
        result._views, result._strided, result._value = (*self._views, view), strided, value
        result.stands_for_number = False
        return result

    def _stages(self) -> list[Value]:
        stages = [self.memory.value]
        for view in self._views:
            stages.append(view.read(stages[-1]))
        return stages
