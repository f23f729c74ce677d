"""Ops that move elements to places that only the shapes decide."""

import numpy as np

from netkiln.dialect.attributes import Ints
from netkiln.dialect.layout import Layout, inverse, reordering
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import (
    check_axis,
    common_dtype,
    common_shape,
    settles_to_one,
    with_size,
)
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, is_float, provably, require, require_all
from netkiln.support.sizes import Size


class Reshape(Op):
    """The same elements, in row-major order, under another shape."""

    input: Value
    shape: Ints

    def infer(self) -> TensorSpec:
        result = TensorSpec(self.shape, self.input.dtype)
        require(result.size == self.input.size, f"cannot reshape {self.input} to {self.shape}")
        return result

    def evaluate(self, input: Array) -> Array:
        return input.reshape(self.shape)

    def simplify(self) -> Value | Op | None:
        if self.shape == self.input.shape:
            return self.input
        if isinstance(earlier := self.input.producer, Reshape):
            return Reshape(earlier.input, self.shape)
        return None


class Transpose(Op):
    """Reorders axes: result axis i is input axis `permutation[i]`."""

    input: Value
    permutation: Ints

    def infer(self) -> TensorSpec:
        require(
            sorted(self.permutation) == list(range(self.input.rank)),
            f"{self.permutation} is not an order of the axes of {self.input}",
        )
        return TensorSpec((self.input.shape[axis] for axis in self.permutation), self.input.dtype)

    def evaluate(self, input: Array) -> Array:
        return input.transpose(self.permutation)

    def simplify(self) -> Value | Op | None:
        if list(self.permutation) == sorted(self.permutation):
            return self.input
        return _merged_transposition(self.input, self.permutation)


class LayoutTransform(Op):
    """Changes layout, as from NCHW to NHWC or NCHW16c. Zeros fill a partial last block."""

    input: Value
    source: str
    target: str

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        return Layout.parse(self.source), Layout.parse(self.target)

    @property
    def permutation(self) -> Ints | None:
        """The equivalent transposition, unless a layout is blocked."""
        blocked = any(layout.blocks for layout in self.layouts)
        return None if blocked else reordering(self.source, self.target)

    def infer(self) -> TensorSpec:
        source, target = self.layouts
        reordering(source.axes, target.axes)
        return TensorSpec(target.shape(source.sizes(self.input.shape)), self.input.dtype)

    def evaluate(self, input: Array) -> Array:
        source, target = self.layouts
        sizes = source.sizes(input.shape)
        plain = input.transpose(source.unblocking_order()).reshape(list(sizes.values()))
        plain = plain.transpose(reordering(source.axes, target.axes))
        shape, order = target.shape(sizes), target.unblocking_order()
        missing = [(0, whole - sizes[axis]) for axis, whole in target.sizes(shape).items()]
        padded = np.pad(plain, missing) if np.any(missing) else plain
        return padded.reshape([shape[axis] for axis in order]).transpose(inverse(order))

    def simplify(self) -> Value | Op | None:
        if self.source == self.target:
            return self.input
        earlier = self.input.producer
        if isinstance(earlier, LayoutTransform) and earlier.target == self.source:
            merged = earlier.replace(target=self.target)
            return merged if merged.infer() == self.infer() else None  # padding may differ
        permutation = self.permutation
        return None if permutation is None else _merged_transposition(self.input, permutation)


def _merged_transposition(input: Value, permutation: Ints) -> Transpose | None:
    earlier = input.producer
    if isinstance(earlier, Transpose | LayoutTransform) and (first := earlier.permutation):
        return Transpose(earlier.input, tuple(first[axis] for axis in permutation))
    return None


class Broadcast(Op):
    """Repeats along the axes of size 1, to reach a shape of the same rank."""

    input: Value
    shape: Ints

    def infer(self) -> TensorSpec:
        problem = f"cannot broadcast {self.input} to {self.shape}"
        require(self.input.rank == len(self.shape), problem)
        for size, wanted in zip(self.input.shape, self.shape, strict=True):
            require(provably(size == wanted) or settles_to_one(size) or size == wanted, problem)
        return TensorSpec(self.shape, self.input.dtype)

    def evaluate(self, input: Array) -> Array:
        return np.broadcast_to(input, self.shape)

    def simplify(self) -> Value | None:
        return self.input if self.shape == self.input.shape else None


class Concat(Op):
    """Joins two tensors along an axis.

    More are joined as a tree, because IRDL requires variadic operands to have one shape.
    """

    lhs: Value
    rhs: Value
    axis: int

    def infer(self) -> TensorSpec:
        lhs, rhs, axis = self.lhs, self.rhs, self.axis
        check_axis(axis, lhs.rank)
        problem = f"cannot join {lhs} and {rhs} along axis {axis}"
        require(lhs.rank == rhs.rank, problem)
        others = common_shape(with_size(lhs.shape, axis), with_size(rhs.shape, axis), problem)
        shape = *others[:axis], lhs.shape[axis] + rhs.shape[axis], *others[axis:]
        return TensorSpec(shape, common_dtype(lhs, rhs))

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        return np.concatenate([lhs, rhs], self.axis)

    def simplify(self) -> Value | None:
        if not self.lhs.shape[self.axis]:
            return self.rhs
        return None if self.rhs.shape[self.axis] else self.lhs


class Slice(Op):
    """Takes `sizes[i]` elements along each axis, from `starts[i]` on, `steps[i]` apart."""

    input: Value
    starts: Ints
    sizes: Ints
    steps: Ints

    def infer(self) -> TensorSpec:
        columns = self.starts, self.sizes, self.steps, self.input.shape
        require(len(set(map(len, columns))) == 1, f"expected one range per axis of {self.input}")
        for start, size, step, extent in zip(*columns, strict=True):
            inside = start >= 0, step > 0, not size or start + (size - 1) * step < extent
            require_all(inside, f"the slice reaches outside {self.input}")
        return TensorSpec(self.sizes, self.input.dtype)

    def evaluate(self, input: Array) -> Array:
        ranges = zip(self.starts, self.sizes, self.steps, strict=True)
        return input[tuple(slice(start, start + size * step, step) for start, size, step in ranges)]

    def simplify(self) -> Value | Op | None:
        if self.sizes == self.input.shape:
            return self.input
        return self._of_one_part(op) if isinstance(op := self.input.producer, Concat) else None

    def _of_one_part(self, joined: Concat) -> Op | None:
        axis, border = joined.axis, joined.lhs.shape[joined.axis]
        start, size, step = (column[axis] for column in (self.starts, self.sizes, self.steps))
        if provably(start >= border):
            return self.replace(
                input=joined.rhs, starts=with_size(self.starts, axis, start - border)
            )
        is_first = provably(start + (size - 1) * step < border)
        return self.replace(input=joined.lhs) if is_first else None


class Insert(Op):
    """`target`, with `update` in place of its elements from `start` on along an axis."""

    target: Value
    update: Value
    axis: int
    start: Size

    def infer(self) -> TensorSpec:
        target, update, axis = self.target, self.update, self.axis
        check_axis(axis, target.rank)
        problem = f"cannot put {update} into {target} from {self.start} on"
        common_shape(with_size(target.shape, axis), with_size(update.shape, axis), problem)
        require_all(
            [self.start >= 0, self.start + update.shape[axis] <= target.shape[axis]], problem
        )
        return TensorSpec(target.shape, common_dtype(target, update))

    def evaluate(self, target: Array, update: Array) -> Array:
        before, _, after = np.split(
            target, [self.start, self.start + update.shape[self.axis]], self.axis
        )
        return np.concatenate([before, update, after], self.axis)

    @property
    def place(self) -> "Slice":
        """What is replaced."""
        rank = self.target.rank
        starts = with_size((0,) * rank, self.axis, self.start)
        return Slice(self.target, starts, self.update.shape, (1,) * rank)


class Pad(Op):
    """Surrounds a tensor with `fill`."""

    input: Value
    before: Ints
    after: Ints
    fill: float = 0.0

    def infer(self) -> TensorSpec:
        input, before, after = self.input, self.before, self.after
        require(len(before) == len(after) == input.rank, f"expected two pads per axis of {input}")
        require_all((amount >= 0 for amount in before + after), "padding must not be negative")
        if not is_float(input.dtype):
            with np.errstate(invalid="ignore"):
                fits = np.array(self.fill).astype(input.dtype) == self.fill
            require(fits, f"{input.dtype} cannot hold {self.fill}")
        return TensorSpec(map(sum, zip(before, input.shape, after, strict=True)), input.dtype)

    def evaluate(self, input: Array) -> Array:
        padding = list(zip(self.before, self.after, strict=True))
        return np.pad(input, padding, constant_values=self.fill)

    def simplify(self) -> Value | None:
        return None if any(self.before + self.after) else self.input
