"""Lets kernels read through reshapes, slices and the like."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from netkiln.dialect import Value, ops
from netkiln.dialect.strides import Strided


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
