"""Integer arithmetic on codes, where `real = scale * (code - zero_point)`.

Scales and zero points that may vary by channel are operands, and broadcast like any other.
"""

import math
from dataclasses import field
from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect.attributes import Floats, Ints
from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import common_dtype
from netkiln.dialect.ops.contractions import Convolving, Multiplying, Spreading
from netkiln.dialect.ops.elementwise import Elementwise
from netkiln.dialect.value import Value
from netkiln.support import Array, DType, Kind, Shape, TensorSpec, bits_of, require

Rounding: TypeAlias = Literal["float", "float_ties_up", "fixed", "fixed_twice"]


def _code_dtype(*codes: Value) -> DType:
    dtype = common_dtype(*codes, kinds=Kind.INTEGER)
    require(bits_of(dtype) == 8, f"expected 8-bit codes, not {codes[0]}")
    return dtype


def _check_zero_points(zero_points: Ints, codes: Value, channels: int = 1) -> None:
    limits = np.iinfo(_code_dtype(codes))
    require(len(zero_points) in (1, channels), f"expected 1 or {channels} zero points")
    fits = limits.min <= min(zero_points) and max(zero_points) <= limits.max
    require(fits, f"a zero point is outside the range of {codes.dtype}")


def _check_float32(*values: Value) -> None:
    require(common_dtype(*values) == np.float32, f"expected float32, not {values[0]}")


def _saturated(whole_numbers: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.nan_to_num(whole_numbers), limits.min, limits.max), dtype)


def _nearest(x: Array, *, ties_up: bool) -> Array:
    even = np.rint(x)
    return np.asarray(even + (x - even == 0.5) if ties_up else even)


def _halved(x: Array, times: Array | int) -> Array:
    """`x / 2**times` to nearest, ties away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + ((1 << times) >> 1)) >> times))


class Quantize(Elementwise):
    """`round(x / scale) + zero_point` in float32, saturating.

    The result has the zero point's type. Ties go to even, unless `ties_up`.
    With `by_inverse`, the quotient is `x * (1 / scale)`. With `offset_first` it is
    `round(x * (1 / scale) + zero_point)`, where the product is not rounded before the sum.
    NaN becomes 0.
    """

    input: Value
    scale: Value
    zero_point: Value
    offset_first: bool = False
    ties_up: bool = False
    by_inverse: bool = False

    def result_dtype(self) -> DType:
        _check_float32(self.input, self.scale)
        return _code_dtype(self.zero_point)

    def evaluate(self, input: Array, scale: Array, zero_point: Array) -> Array:
        if self.offset_first:
            exact = input.astype(np.float64) * (1 / scale) + zero_point
            codes = _nearest(np.asarray(exact, np.float32), ties_up=self.ties_up)
        else:
            steps = input * (1 / scale) if self.by_inverse else input / scale
            codes = _nearest(steps, ties_up=self.ties_up) + zero_point
        return _saturated(np.asarray(codes), zero_point.dtype)

    def simplify(self) -> Value | None:
        earlier = self.input.producer
        if not isinstance(earlier, Dequantize) or earlier.input.spec != self.infer():
            return None
        pairs = (self.scale, earlier.scale), (self.zero_point, earlier.zero_point)
        known = [(ours.constant, theirs.constant) for ours, theirs in pairs]
        same = all(a is not None and b is not None and np.array_equal(a, b) for a, b in known)
        return earlier.input if same and np.all(self.scale.constant) else None


class Dequantize(Elementwise):
    """`(code - zero_point) * scale`, in float32. Constant 8-bit codes are not folded."""

    input: Value
    scale: Value
    zero_point: Value

    @property
    def is_foldable(self) -> bool:
        return bits_of(self.input.dtype) > 8 or not self.input.rank

    def result_dtype(self) -> DType:
        common_dtype(self.input, self.zero_point, kinds=Kind.INTEGER)
        _check_float32(self.scale)
        return self.scale.dtype

    def evaluate(self, input: Array, scale: Array, zero_point: Array) -> Array:
        return np.asarray((input.astype(np.int32) - zero_point).astype(np.float32) * scale)


class Requantize(Elementwise):
    """`round(sum * multiplier) + zero_point` for int32 sums, saturating at the zero point's type.

    `float` multiplies in float32, and sends ties to even; `float_ties_up` sends them up. `fixed`
    multiplies exactly, and sends ties away from zero. `fixed_twice` first multiplies by the
    multiplier's fraction in [0.5, 1), rounding ties up, and then divides by its power of two as
    `fixed` does. The fixed rules are for multipliers from 2**-32 to below 256 and 1 respectively.
    """

    input: Value
    multiplier: Value
    zero_point: Value
    rounding: Rounding

    def result_dtype(self) -> DType:
        require(self.input.dtype == np.int32, f"expected int32 sums, not {self.input}")
        _check_float32(self.multiplier)
        return _code_dtype(self.zero_point)

    def evaluate(self, input: Array, multiplier: Array, zero_point: Array) -> Array:
        fraction, exponent = np.frexp(multiplier)
        product = input * np.asarray(fraction * 2**24, np.int64)
        shift = -np.asarray(exponent, np.int64)
        match self.rounding:
            case "float" | "float_ties_up":
                scaled = input.astype(np.float32) * multiplier
                steps = _nearest(scaled, ties_up=self.rounding != "float")
            case "fixed":
                steps = _halved(product, np.clip(shift + 24, 0, 62))
            case "fixed_twice":
                steps = _halved((product + (1 << 23)) >> 24, np.clip(shift, 0, 62))
        return _saturated(steps + zero_point, zero_point.dtype)


class QuantizedAdd(Elementwise):
    """Adds codes of different scales, in 32-bit fixed point with ties away from zero.

    `ratios` are the operands' scales over the result's. `zero_points` ends with the result's.
    """

    lhs: Value
    rhs: Value
    ratios: Floats
    zero_points: Ints

    @property
    def fixed_point(self) -> tuple[list[int], int]:
        """The operands' integer multipliers, of at most 22 bits, and their common shift."""
        shift = 22 - math.frexp(max(self.ratios))[1]
        return [round(ratio * 2**shift) for ratio in self.ratios], shift

    def result_dtype(self) -> DType:
        require(len(self.ratios) == 2 and len(self.zero_points) == 3, "expected 2 ratios, 3 zeros")
        usable = min(self.ratios) > 0 and 2**-14 <= max(self.ratios) < 2**8
        require(usable, "the larger input scale must be 2**-14 to 2**8 times the result's")
        _check_zero_points(self.zero_points, self.lhs, channels=3)
        return _code_dtype(self.lhs, self.rhs)

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        (left, right), shift = self.fixed_point
        lhs_zero, rhs_zero, zero = self.zero_points
        total = (lhs.astype(np.int64) - lhs_zero) * left + (rhs.astype(np.int64) - rhs_zero) * right
        return _saturated(_halved(total, shift) + zero, lhs.dtype)


class Accumulating(Op, abstract=True):
    """A sum of products of `code - zero_point`, in int32. Padding stands for zero.

    The input may also be int16, if its zero point has been subtracted already.
    """

    input_zero_point: int = field(kw_only=True)
    weight_zero_points: Ints = field(kw_only=True)  # one, or one per output channel

    def sums_spec(self, shape: Shape, channel_axis: int) -> TensorSpec:
        input, weights = self.operands.values()
        if input.dtype != np.int16 or self.input_zero_point:
            _check_zero_points((self.input_zero_point,), input)
        _check_zero_points(self.weight_zero_points, weights, shape[channel_axis])
        return TensorSpec(shape, np.int32)

    def centered(self, input: Array, weights: Array) -> tuple[Array, Array]:
        """In float64, which holds these sums exactly and which BLAS multiplies quickly."""
        zero_points = np.array(self.weight_zero_points, np.float64)
        return input.astype(np.float64) - self.input_zero_point, weights - zero_points


def _wrapped(sums: Array) -> Array:
    return sums.astype(np.int64).astype(np.int32)


class QuantizedConv(Convolving, Accumulating):
    """`conv` of `code - zero_point`, summed in int32. Padding stands for zero.

    The input's codes and zero point must be among the lowest `2**input_bits` of their type.
    """

    input_bits: int = field(default=8, kw_only=True)

    def infer(self) -> TensorSpec:
        require(0 < self.input_bits <= 8, "`input_bits` must be from 1 to 8")
        return self.sums_spec(self.convolved_shape(), self.channel_axis)

    def evaluate(self, input: Array, filter: Array) -> Array:
        return _wrapped(self.convolve(*self.centered(input, self.with_taps_first(filter))))


class QuantizedConvTranspose(Spreading, Accumulating):
    """`conv_transpose` of `code - zero_point`, summed in int32."""

    def infer(self) -> TensorSpec:
        return self.sums_spec(self.spread_shape(), self.channel_axis)

    def evaluate(self, input: Array, filter: Array) -> Array:
        return _wrapped(self.spread(*self.centered(input, self.by_output_channel(filter))))


class QuantizedMatmul(Multiplying, Accumulating):
    """`matmul` of `code - zero_point`, summed in int32."""

    def infer(self) -> TensorSpec:
        return self.sums_spec(self.product_shape(), -1)

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        return _wrapped(np.matmul(*self.centered(lhs, rhs)))
