"""Ops that compute each element from the matching elements of their operands."""

import math
from collections.abc import Callable, Iterator
from typing import ClassVar, Literal

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import broadcast_shape, common_dtype
from netkiln.dialect.value import Value
from netkiln.support import (
    Array,
    DType,
    Kind,
    TensorSpec,
    bits_of,
    is_float,
    is_integer,
    kind_of,
    require,
)
from netkiln.support.dtypes import float_info


class Elementwise(Op, abstract=True):
    """Operands have rank 0 or the result's rank, and axes of size 1 broadcast."""

    kinds: ClassVar[Kind] = Kind.NUMBER

    def result_dtype(self) -> DType:
        return common_dtype(*self.operands.values(), kinds=self.kinds)

    def infer(self) -> TensorSpec:
        shapes = [value.shape for value in self.operands.values()]
        require(len({len(shape) for shape in shapes if shape}) <= 1, f"ranks differ: {shapes}")
        return TensorSpec(broadcast_shape(*shapes), self.result_dtype())


class Unary(Elementwise, abstract=True):
    input: Value
    kinds = Kind.FLOAT
    function: ClassVar[Callable[..., Array]]

    def evaluate(self, input: Array) -> Array:
        return type(self).function(input)


class Binary(Elementwise, abstract=True):
    lhs: Value
    rhs: Value
    function: ClassVar[Callable[..., Array]]
    neutral: ClassVar[int | None] = None  # as `rhs`

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        return type(self).function(lhs, rhs)

    def simplify(self) -> Value | Op | None:
        """Only for integers, since a float may be a negative zero."""
        if self.neutral is None or not is_integer(self.lhs.dtype):
            return None
        known = self.rhs.constant
        if known is None or known.size != 1 or known.ndim > self.lhs.rank:
            return None
        return self.lhs if known.item() == self.neutral else None


class Abs(Unary):
    """The absolute value."""

    kinds, function = Kind.NUMBER, np.abs


class Floor(Unary):
    """Rounds down."""

    function = np.floor


class Round(Unary):
    """Rounds to the nearest whole number, ties to even."""

    function = np.rint


class Sqrt(Unary):
    """The square root."""

    function = np.sqrt


class Exp(Unary):
    """The exponential."""

    function = np.exp


class Log(Unary):
    """The natural logarithm."""

    function = np.log


class Log1p(Unary):
    """`log(1 + x)`, accurate near zero."""

    function = np.log1p


class Sin(Unary):
    """The sine."""

    function = np.sin


class Cos(Unary):
    """The cosine."""

    function = np.cos


class Atan(Unary):
    """The inverse tangent."""

    function = np.arctan


class Tanh(Unary):
    """The hyperbolic tangent."""

    function = np.tanh


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


class Erf(Unary):
    """The error function."""

    function = erf


class Clamp(Unary):
    """Limits values to a range, and keeps NaN. A ReLU is a clamp with `low = 0`."""

    low: float = -math.inf
    high: float = math.inf

    def infer(self) -> TensorSpec:
        require(self.low <= self.high, f"the range {self.low} to {self.high} is empty")
        return super().infer()

    def evaluate(self, input: Array) -> Array:
        return np.clip(input, self.low, self.high)

    def simplify(self) -> Value | Op | None:
        earlier = self.input.producer
        if isinstance(earlier, Clamp):
            low, high = (min(max(x, self.low), self.high) for x in (earlier.low, earlier.high))
            return Clamp(earlier.input, low, high)
        return self.input if (self.low, self.high) == (-math.inf, math.inf) else None


class Cast(Unary):
    """Converts to another element type.

    Integers wrap. A float becomes an integer by rounding toward zero, saturating at the range of
    int32 (int64 for a type that int32 does not cover), then wrapping; NaN becomes 0.
    """

    to: DType

    def result_dtype(self) -> DType:
        return self.to

    def evaluate(self, input: Array) -> Array:
        if is_float(input.dtype) and is_integer(self.to):
            wide, low, high = saturation(input.dtype, self.to)
            input = np.clip(np.where(np.isnan(input), 0, input), low, high).astype(wide)
        return input.astype(self.to)

    def simplify(self) -> Value | None:
        return self.input if self.input.dtype == self.to else None


class Bitcast(Unary):
    """The same bits as another element type of equal width."""

    to: DType

    def result_dtype(self) -> DType:
        source = common_dtype(self.input, kinds=Kind.NUMBER)
        fits = kind_of(self.to) in Kind.NUMBER and bits_of(self.to) == bits_of(source)
        require(fits, f"cannot see {source} as {self.to}")
        return self.to

    def evaluate(self, input: Array) -> Array:
        return input.view(self.to)


def saturation(source: DType, target: DType) -> tuple[DType, float, float]:
    """The integer type through which a float is cast, and the extreme floats that fit in it."""
    wide: DType = np.dtype("int32" if np.can_cast(target, np.int32) else "int64")
    limit = min(-float(np.iinfo(wide).min), float(float_info(source).max))
    if limit == float(float_info(source).max):
        return wide, -limit, limit
    return wide, -limit, float(np.nextafter(source.type(limit), source.type(0)))


class Add(Binary):
    """The sum. Integers wrap."""

    function, neutral = np.add, 0


class Sub(Binary):
    """The difference. Integers wrap."""

    function, neutral = np.subtract, 0


class Mul(Binary):
    """The product. Integers wrap."""

    function, neutral = np.multiply, 1


class Div(Binary):
    """The quotient. Integers round toward zero, and give 0 for a zero divisor."""

    neutral = 1

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        quotient = lhs / rhs if is_float(lhs.dtype) else (lhs - np.fmod(lhs, rhs)) // rhs
        return np.asarray(quotient)


class Rem(Binary):
    """The integer remainder, with the dividend's sign; 0 for a zero divisor."""

    kinds, function = Kind.INTEGER, np.fmod


class Fmod(Binary):
    """The exact remainder of floats, with the dividend's sign, as C's `fmod`."""

    kinds, function = Kind.FLOAT, np.fmod


class Pow(Binary):
    """`lhs` to the power `rhs`, as C's `pow`."""

    kinds, function = Kind.FLOAT, np.power


class Maximum(Binary):
    """The larger value, or NaN if either is."""

    function = np.maximum

    def simplify(self) -> Op | None:
        return next((Clamp(x, low=bound) for x, bound in _bounded_operands(self)), None)


class Minimum(Binary):
    """The smaller value, or NaN if either is."""

    function = np.minimum

    def simplify(self) -> Op | None:
        return next((Clamp(x, high=bound) for x, bound in _bounded_operands(self)), None)


def _bounded_operands(op: Binary) -> Iterator[tuple[Value, float]]:
    """Each way to see the operands as floats and one known number."""
    for x, bound in (op.lhs, op.rhs), (op.rhs, op.lhs):
        known = bound.constant if bound.size == 1 and bound.rank <= x.rank else None
        if known is not None and is_float(x.dtype) and not np.isnan(known):
            yield x, known.item()


class And(Binary):
    """The bitwise conjunction."""

    kinds, function = Kind.BITS, np.bitwise_and


class Or(Binary):
    """The bitwise disjunction."""

    kinds, function = Kind.BITS, np.bitwise_or


class Xor(Binary):
    """The bitwise exclusive or."""

    kinds, function = Kind.BITS, np.bitwise_xor


class Compare(Binary):
    """Compares to a boolean. With NaN, only `ne` holds."""

    predicate: Literal["eq", "ne", "lt", "le"]
    kinds = Kind.ANY

    def result_dtype(self) -> DType:
        super().result_dtype()
        return np.dtype(bool)

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        functions = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
        return np.asarray(functions[self.predicate](lhs, rhs))


class Select(Elementwise):
    """`chosen` where the condition holds, and `otherwise` elsewhere."""

    condition: Value
    chosen: Value
    otherwise: Value

    def result_dtype(self) -> DType:
        common_dtype(self.condition, kinds=Kind.BOOLEAN)
        return common_dtype(self.chosen, self.otherwise)

    def evaluate(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return np.where(condition, chosen, otherwise)
