"""A tensor in the IR, with the arithmetic that lets a composition read like its formula."""

from __future__ import annotations

from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

from netkiln.dialect.bindings import ir
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import is_beside
from netkiln.support import Array, DType, Shape, TensorSpec

if TYPE_CHECKING:
    from netkiln.dialect.builder import Builder
    from netkiln.dialect.op import Op


class Value:
    """An SSA value. Do not keep one across a rewrite: it may dangle."""

    __array_ufunc__ = None  # makes `array * value` reach __rmul__

    def __init__(self, handle: ir.Value, builder: Builder) -> None:
        self.handle = handle
        self.builder = builder

    @cached_property
    def spec(self) -> TensorSpec:
        return spec_of(self.handle.type)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    @cached_property
    def producer(self) -> Op | None:
        """The kiln op that computes this value, if one does."""
        if isinstance(self.handle, ir.OpResult):
            return self.builder.read(self.handle.owner)
        return None

    @cached_property
    def constant(self) -> Array | None:
        """The contents, if they are known at compile time."""
        return self.builder.contents(self)

    @property
    def is_symbolic(self) -> bool:
        """Whether it is a `kiln.sizes`."""
        return isinstance(self.handle, ir.OpResult) and self.handle.owner.name == "kiln.sizes"

    @cached_property
    def as_sizes(self) -> tuple[int, ...] | None:
        """The elements in row-major order, if they are a few whole numbers or sizes."""
        return self.builder.sizes_in(self)

    @property
    def location(self) -> ir.Location:
        return self.handle.location

    @property
    def has_one_use(self) -> bool:
        uses = list(islice(self.handle.uses, 2))
        return len(uses) == 1 and is_beside(self.handle, uses[0].owner)

    def __repr__(self) -> str:
        return str(self.spec)

    def __neg__(self) -> Value:
        return self.builder.neg(self)

    def __invert__(self) -> Value:
        return self.builder.logical_not(self)

    def __add__(self, other: Operand) -> Value:
        return self.builder.add(self, other)

    def __radd__(self, other: Operand) -> Value:
        return self.builder.add(other, self)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.sub(self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.mul(self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self.builder.mul(other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.div(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.div(other, self)

    def __and__(self, other: Operand) -> Value:
        return self.builder.bitwise_and(self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.bitwise_or(self, other)

    def __lt__(self, other: Value | float) -> Value:
        return self.builder.less(self, other)

    def __le__(self, other: Value | float) -> Value:
        return self.builder.less_equal(self, other)

    def __gt__(self, other: Value | float) -> Value:
        return self.builder.greater(self, other)

    def __ge__(self, other: Value | float) -> Value:
        return self.builder.greater_equal(self, other)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value at compile time; compare it with None")


# Numbers and arrays become constants of the other operand's type.
Operand: TypeAlias = Value | Array | float
