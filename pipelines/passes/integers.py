"""Turns products of dequantized codes into integer ops.

Formats that describe quantization as rounding around float ops, such as NNEF, rely on this.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.dialect.ops.quantized import Accumulating
from netkiln.pipelines.passes.blocks import FORMING_BLOCKS
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, bits_of, possibly

REQUANTIZED: Patterns[Builder] = Patterns()
DEQUANTIZED: Patterns[Builder] = Patterns()

Product: TypeAlias = ops.Conv | ops.ConvTranspose | ops.Matmul

_LARGEST_SUM = 2**30  # of the products and of the bias, so that their total fits in int32
_SCALE_ROUNDING = 1e-6  # a bias's stored scale is a rounded product of two others


def form_integer_ops(program: Program) -> None:
    REQUANTIZED.apply_once(program)
    DEQUANTIZED.apply_once(program)
    FORMING_BLOCKS.apply_once(program)


@dataclass(frozen=True)
class _Sums:
    """A product's integer form, which is not emitted yet."""

    op: Accumulating
    scale: Array  # broadcasts against the sums


@REQUANTIZED.on(ops.Quantize)
def requantize_product(b: Builder, op: ops.Quantize) -> Value | None:
    """`quantize(clamp(product + bias))` needs no float tensor. Clamp and bias are optional."""
    if op.offset_first or op.scale.constant is None or (op.scale.constant <= 0).any():
        return None
    value, bounds, bias = op.input, ops.UNBOUNDED, np.zeros(())
    if isinstance(clamp := value.producer, ops.Clamp) and value.has_one_use:
        value, bounds = clamp.input, (clamp.low, clamp.high)
    if isinstance(add := value.producer, ops.Add) and value.has_one_use:
        value, known = add.lhs, add.rhs.constant
        if known is None or value.shape != op.infer().shape:
            return None
        bias = known.astype(np.float64)
    product = value.producer
    sums = _as_sums(product) if isinstance(product, Product) and value.has_one_use else None
    if sums is None or (steps := _whole_steps(bias, sums.scale)) is None:
        return None
    with value.location:
        totals = b.emit(sums.op) + steps if steps.any() else b.emit(sums.op)
    multiplier = b.constant(sums.scale / op.scale.constant, np.float32)
    rounding: ops.Rounding = "float_ties_up" if op.ties_up else "float"
    codes = b.emit(ops.Requantize(totals, multiplier, op.zero_point, rounding))
    return _clamp_codes(b, codes, op, bounds)


@DEQUANTIZED.on(ops.Conv, ops.ConvTranspose, ops.Matmul)
def dequantize_product(b: Builder, op: Product) -> Value | None:
    if (sums := _as_sums(op)) is None:
        return None
    scale, zero = b.constant(sums.scale, np.float32), b.constant(0, np.int32)
    return b.emit(ops.Dequantize(b.emit(sums.op), scale, zero))


def _whole_steps(bias: Array, scale: Array) -> Array | None:
    with np.errstate(all="ignore"):
        steps = bias / scale
    whole = np.rint(steps)
    fits = np.allclose(steps, whole, _SCALE_ROUNDING, 0) and np.abs(whole).max() < _LARGEST_SUM
    return whole if fits else None


def _clamp_codes(b: Builder, codes: Value, op: ops.Quantize, bounds: tuple[float, float]) -> Value:
    """Quantizing keeps order, so the bounds can be quantized instead."""
    limits = np.iinfo(codes.dtype)
    for bound, limit, apply in zip(
        bounds, (limits.min, limits.max), (b.maximum, b.minimum), strict=True
    ):
        if math.isfinite(bound):
            code = b.emit(op.replace(input=b.constant(bound, np.float32)))
            if code.constant is None or (code.constant != limit).any():
                codes = apply(codes, code)
    return codes


@dataclass(frozen=True)
class _Codes:
    """8-bit codes with one scale and zero point, or one of each per channel."""

    values: Value
    scales: Array
    zero_points: tuple[int, ...]

    @staticmethod
    def behind(value: Value, channel_axis: int | None = None) -> "_Codes | None":
        op = value.producer
        if not isinstance(op, ops.Dequantize) or bits_of(op.input.dtype) > 8:
            return None
        scale, zero = op.scale.constant, op.zero_point.constant
        if scale is None or zero is None or op.input.shape != value.shape:
            return None
        varying = {axis for p in (scale, zero) for axis, size in enumerate(p.shape) if size > 1}
        if not varying <= {channel_axis}:
            return None
        return _Codes(op.input, scale.ravel().astype(np.float64), tuple(zero.ravel().tolist()))

    @property
    def largest(self) -> int:
        limits = np.iinfo(self.values.dtype)
        return max(limits.max - min(self.zero_points), max(self.zero_points) - limits.min)


def _as_sums(op: Product) -> _Sums | None:
    if len(op.operands) > 2 or getattr(op, "clamp", ops.UNBOUNDED) != ops.UNBOUNDED:
        return None
    lhs, rhs = op.operands.values()
    outputs = rhs.rank - 1 if isinstance(op, ops.Matmul) else op.filter_layout.index("O")
    x, weights = _Codes.behind(lhs), _Codes.behind(rhs, outputs)
    if x is None or weights is None:
        return None
    terms = rhs.shape[-2] if isinstance(op, ops.Matmul) else rhs.size // rhs.shape[outputs]
    if possibly(terms * x.largest * weights.largest >= _LARGEST_SUM):
        return None
    # Every group of a transposed convolution uses the whole O axis.
    repeats = op.groups if isinstance(op, ops.ConvTranspose) else 1
    zeros, scale = weights.zero_points, x.scales * weights.scales
    zeros *= repeats if len(zeros) > 1 else 1
    product = integer_op(op, x.values, weights.values, x.zero_points[0], zeros)
    if scale.size == 1:
        return _Sums(product, scale.reshape(()))
    shape = [-1 if axis == op.channel_axis else 1 for axis in range(lhs.rank)]
    return _Sums(product, np.tile(scale, repeats).reshape(shape))


def integer_op(
    op: Product, x: Value, weights: Value, zero: int, zeros: tuple[int, ...]
) -> Accumulating:
    """The same product of codes, with the input's zero point and those of the weights."""
    attributes = {field.name: getattr(op, field.name) for field in op.attribute_fields}
    attributes = {k: x for k, x in attributes.items() if k not in ("clamp", "widening")}
    attributes |= {"input_zero_point": zero, "weight_zero_points": zeros}
    match op:
        case ops.Conv():
            return ops.QuantizedConv(x, weights, **attributes)
        case ops.ConvTranspose():
            return ops.QuantizedConvTranspose(x, weights, **attributes)
        case ops.Matmul():
            return ops.QuantizedMatmul(x, weights, **attributes)
