"""Where a tensor's elements lie in memory, after reshapes, slices and the like."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from netkiln.dialect import ops
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import is_one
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

    @property
    def is_dense(self) -> bool:
        return [stride for _, stride in self._runs()] in ([], [1]) or not math.prod(self.shape)

    def reshaped(self, shape: Shape) -> Self | None:
        """None if the elements would have to move. One size may be -1, for whatever remains."""
        rest = math.prod(self.shape) // -math.prod(shape) if -1 in shape else 0
        shape = tuple(rest if size == -1 else size for size in shape)
        if not math.prod(shape):
            return self.dense(shape)
        runs, strides, covered = self._runs() or [(1, 1)], list[int](), 1
        for size in reversed(shape):
            strides.insert(0, 0 if size == 1 else runs[-1][1] * covered)
            covered *= size
            if len(runs) > 1 and covered == runs[-1][0]:
                runs, covered = runs[:-1], 1
        return replace(self, shape=shape, strides=tuple(strides)) if len(runs) == 1 else None

    def _runs(self) -> list[tuple[int, int]]:
        """The size and stride of each axis, with neighbours merged wherever they can be."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1:
                continues = runs and runs[-1][1] == size * stride
                runs.append((size * runs.pop()[0] if continues else size, stride))
        return runs

    def transposed(self, permutation: Iterable[int]) -> Self:
        order = list(permutation)
        shape, strides = (tuple(sizes[a] for a in order) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> Self:
        kept = (
            0 if is_one(size) else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return replace(self, shape=shape, strides=tuple(kept) or (0,) * len(shape))

    def sliced(self, op: ops.Slice) -> Self:
        skipped = sum(start * stride for start, stride in zip(op.starts, self.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(op.steps, self.strides, strict=True))
        return type(self)(op.sizes, strides, self.offset + skipped)

    def with_few_axes(self) -> Self:
        """The leading axes become one, if they can."""
        return self.reshaped((math.prod(self.shape[:-1]), self.shape[-1])) or self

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
