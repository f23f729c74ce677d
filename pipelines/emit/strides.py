"""Where a tensor's elements lie, so that kernels can read through reshapes, slices and the like."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.support import Shape


@dataclass(frozen=True)
class Strided:
    """Counts in elements. An axis that broadcasts has a stride of 0."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape) -> Self:
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def elements(self) -> int:
        """How many distinct ones there are."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def is_vectorizable(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def reshaped(self, shape: Shape) -> Self | None:
        """None if the elements would have to move."""
        unread = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), self.shape, self.strides)
        try:
            view = unread.reshape(shape, copy=False)
        except ValueError:
            return None
        return replace(self, shape=view.shape, strides=view.strides)

    def transposed(self, permutation: Iterable[int]) -> Self:
        shape, strides = zip(*((self.shape[a], self.strides[a]) for a in permutation), strict=True)
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> Self:
        kept = (stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=tuple(kept) or (0,) * len(shape))

    def sliced(self, op: ops.Slice) -> Self:
        skipped = sum(start * stride for start, stride in zip(op.starts, self.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(op.steps, self.strides, strict=True))
        return type(self)(op.sizes, strides, self.offset + skipped)

    def with_few_axes(self) -> Self:
        """The leading axes become one, if they can."""
        return self.reshaped((-1, self.shape[-1])) or self

    def after(self, op: Op) -> Self | None:
        match op:
            case ops.Reshape():
                return self.reshaped(op.shape)
            case ops.Transpose() | ops.LayoutTransform() if op.permutation:
                return self.transposed(op.permutation)
            case ops.Broadcast():
                return self.broadcast(op.shape)
            case ops.Slice():
                return self.sliced(op)
        return None


class View(NamedTuple):
    storage: Value
    layout: Strided

    @classmethod
    def whole(cls, value: Value) -> Self:
        return cls(value, Strided.dense(value.shape))


_MOST_MOVEMENTS = 16  # keeps a long chain from taking quadratic time
_MOVEMENTS = ops.Reshape, ops.Transpose, ops.LayoutTransform, ops.Broadcast, ops.Slice


def views_of(value: Value, steps: int = _MOST_MOVEMENTS) -> Iterator[View]:
    """From the one that skips the most ops, to the value as it is."""
    if steps and isinstance(op := value.producer, _MOVEMENTS):
        for storage, layout in views_of(op.input, steps - 1):
            if moved := layout.after(op):
                yield View(storage, moved)
    yield View.whole(value)
