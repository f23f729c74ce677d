"""Moves what follows a convolution or a matrix product into it.

Batch normalization needs no pattern of its own: with constant statistics it has folded to a scale
and a shift by the time it gets here.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.pipelines.passes.folding import FOLDING
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Shape, is_fixed
from netkiln.support.dtypes import float_info

FUSION = Patterns(FOLDING)

_MOST_FOLLOWERS = 4  # of a product, that are looked through


def fuse(program: Program) -> None:
    FUSION.apply_greedily(program)


class _OpenProduct(NamedTuple):
    """One into which more can be fused."""

    op: ops.Fusing
    value: Value

    @classmethod
    def behind(cls, value: Value) -> Self | None:
        op = value.producer
        if isinstance(op, ops.Fusing) and op.clamp == ops.UNBOUNDED and value.has_one_use:
            return cls(op, value)
        return None

    def grown(self, b: Builder, **changes: object) -> Value:
        """It keeps its own node's name."""
        with self.value.location:
            return b.emit(self.op.replace(**changes))


@FUSION.on(ops.Mul)
def scale_into_weights(b: Builder, op: ops.Mul) -> Value | None:
    for product, scale in _per_channel_operands(op):
        name, axis = _weights_of(product.op)
        weights, bias = product.op.operands[name], product.op.bias
        if product.op.residual is not None or not _folds_safely(weights, scale):
            continue
        if bias is not None and bias.constant is not None and not _folds_safely(bias, scale):
            continue
        scaled = {name: weights * b.along(scale, axis, weights.rank)}
        return product.grown(
            b, **scaled, bias=None if bias is None else bias * b.reshape(scale, [-1])
        )
    return None


@FUSION.on(ops.Add)
def shift_into_bias(b: Builder, op: ops.Add) -> Value | None:
    for product, shift in _per_channel_operands(op):
        if shift.constant is None and shift.shape == product.value.shape:
            continue  # one row, which is better taken as a residual
        channels, earlier = product.value.shape[product.op.channel_axis], product.op.bias
        bias = b.broadcast(b.reshape(shift, [-1]), [channels])
        return product.grown(b, bias=bias if earlier is None else earlier + bias)
    return None


@FUSION.on(ops.Add)
def add_as_residual(b: Builder, op: ops.Add) -> Value | None:
    for product, other in _product_operands(op):
        if product.op.residual is None and op.lhs.shape == op.rhs.shape:
            return product.grown(b, residual=other)
    return None


@FUSION.on(ops.Clamp)
def clamp_as_activation(b: Builder, op: ops.Clamp) -> Value | None:
    if product := _OpenProduct.behind(op.input):
        return product.grown(b, clamp=(op.low, op.high))
    return None


@FUSION.on(ops.Elementwise)
def follow_product_before_reshape(b: Builder, op: ops.Elementwise) -> Value | None:
    """Exporters flatten the rows for a matrix product, and then restore their shape."""
    shape, operands = op.infer().shape, op.operands
    flat = next(
        filter(None, (_flat_product(x) for x in operands.values() if x.shape == shape)), None
    )
    if flat is None or any(
        x.shape != shape and math.prod(x.shape[:-1]) != 1 for x in operands.values()
    ):
        return None
    rows = {
        name: b.reshape(x, flat if x.shape == shape else (1,) * (len(flat) - 1) + x.shape[-1:])
        for name, x in operands.items()
        if x.rank
    }
    return b.reshape(b.emit(op.replace(**rows)), shape)


def _flat_product(value: Value) -> Shape | None:
    """The shape of the product that gives these rows, and that nothing else reads."""
    reshape = value.producer
    if not isinstance(reshape, ops.Reshape) or not value.has_one_use or not value.rank:
        return None
    rows = reshape.input
    return rows.shape if _ends_product(rows) and rows.shape[-1] == value.shape[-1] else None


def _ends_product(value: Value, steps: int = _MOST_FOLLOWERS) -> bool:
    op = value.producer if value.has_one_use else None
    if not isinstance(op, ops.Elementwise) or not steps:
        return isinstance(op, ops.Matmul)
    return any(x.shape == value.shape and _ends_product(x, steps - 1) for x in op.operands.values())


@FUSION.on(ops.Conv)
def pad_in_window(b: Builder, op: ops.Conv) -> Value | None:
    pad = op.input.producer
    if not isinstance(pad, ops.Pad) or pad.fill != 0 or not pad.input.size:
        return None
    amounts = dict(zip(op.layout, zip(pad.before, pad.after, strict=True), strict=True))
    if not is_fixed(*pad.before, *pad.after) or any(amounts.pop("N") + amounts.pop("C")):
        return None
    pairs = zip(op.window.axes, amounts.values(), strict=True)
    before, after = zip(*((axis.before + m, axis.after + n) for axis, (m, n) in pairs), strict=True)
    return b.emit(
        op.replace(input=pad.input, window=replace(op.window, before=before, after=after))
    )


def _product_operands(op: ops.Binary) -> Iterator[tuple[_OpenProduct, Value]]:
    """Each way to see a commutative op as an open product and another operand."""
    for value, other in (op.lhs, op.rhs), (op.rhs, op.lhs):
        if value.shape == op.infer().shape and (product := _OpenProduct.behind(value)):
            yield product, other


def _per_channel_operands(op: ops.Binary) -> Iterator[tuple[_OpenProduct, Value]]:
    for product, other in _product_operands(op):
        if all(n == 1 or axis == product.op.channel_axis for axis, n in enumerate(other.shape)):
            yield product, other


def _weights_of(product: ops.Fusing) -> tuple[str, int]:
    """The operand that holds the weights, and its axis of output channels."""
    if isinstance(product, ops.Conv):
        return "filter", product.filter_layout.index("O")
    return "rhs", -1


def _folds_safely(weights: Value, scale: Value) -> bool:
    """Both must be known, and no product may overflow, or lose digits by becoming subnormal."""
    if weights.constant is None or scale.constant is None:
        return False
    limits = float_info(weights.dtype)
    sizes = np.abs(weights.constant)
    factors = np.abs(scale.constant)
    largest = float(sizes.max(initial=0)) * float(factors.max(initial=0))
    least = math.prod(float(x.min(initial=np.inf, where=x > 0)) for x in (sizes, factors))
    return float(limits.smallest_normal) <= least and largest <= float(limits.max)
