"""Matrix products."""

import math
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape, is_one, normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints, Scalar
from netkiln.importers.aten.handlers.arithmetic import scaled
from netkiln.importers.aten.promotion import promoted, result_type
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import is_float, is_half, provably, require


@handles("bmm")
def batched(b: Builder, lhs: Value, rhs: Value) -> Value:
    """Core ATen expands a layer's weight over the batch, and only one matrix can be packed."""
    require(lhs.rank == rhs.rank == 3, problem := f"cannot multiply {lhs} by {rhs}")
    common_shape(lhs.shape[:1], rhs.shape[:1], problem)
    if isinstance(op := rhs.producer, ops.Broadcast) and is_one(math.prod(op.input.shape[:1])):
        rhs = b.broadcast(op.input, (1, *rhs.shape[1:]))
    elif (known := rhs.constant) is not None and (known == known[:1]).all():
        rhs = b.constant(known[:1])
    return c.matmul(b, lhs, rhs)


@handles("matmul mm mv dot vdot")
def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    return c.matmul(b, lhs, rhs)


@handles("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return c.linear(b, x, weight, bias)


@handles("bilinear")
def bilinear(b: Builder, lhs: Value, rhs: Value, weight: Value, bias: Value | None = None) -> Value:
    y = c.einsum(b, "...i,oij,...j->...o", [lhs, weight, rhs])
    return y if bias is None else y + bias


@handles("addmm baddbmm addmv")
def add_product(
    b: Builder, x: Value, lhs: Value, rhs: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    product = scaled(b, c.matmul(b, lhs, rhs), alpha)
    return product if beta == 0 else product + scaled(b, x, beta)


@handles("outer")
def outer(b: Builder, lhs: Value, rhs: Value) -> Value:
    return c.product(promoted(b, b.unsqueeze(lhs, 1), rhs))


@handles("tensordot")
def tensordot(b: Builder, lhs: Value, rhs: Value, lhs_axes: Ints, rhs_axes: Ints) -> Value:
    require(len(lhs_axes) == len(rhs_axes), f"the axes {lhs_axes} and {rhs_axes} do not pair up")
    left, right = ascii_lowercase[: lhs.rank], ascii_uppercase[: rhs.rank]
    for own, other in zip(lhs_axes, rhs_axes, strict=True):
        shared = left[normalize_axis(own, len(left))]
        right = right.replace(right[normalize_axis(other, len(right))], shared)
    kept = "".join(label for label in left + right if (label in left) != (label in right))
    return c.einsum(b, f"{left},{right}->{kept}", [lhs, rhs])


@handles("cross linalg_cross")
def cross(b: Builder, lhs: Value, rhs: Value, axis: int | None) -> Value:
    threes = [at for at, n in enumerate(lhs.shape) if provably(n == 3)] or [0]
    along = threes[0] if axis is None else normalize_axis(axis, lhs.rank)
    is_spatial = lhs.rank == rhs.rank > 0 and lhs.shape[along] == rhs.shape[along] == 3
    require(is_spatial, f"{lhs} and {rhs} have no axis of 3")

    def turned(x: Value, steps: int) -> Value:
        return b.gather(x, np.roll(np.arange(3), -steps), along)

    return turned(lhs, 1) * turned(rhs, 2) - turned(lhs, 2) * turned(rhs, 1)


@handles("einsum")
def einsum(b: Builder, equation: str, operands: list[Tensor], path: Ints | None = None) -> Tensor:
    """PyTorch gives a view if it only rearranges, and widens integers if it sums."""
    require(operands and not any(x.encoding for x in operands), "expected unquantized operands")
    dtype = result_type(*(x.value for x in operands))
    require(is_float(dtype) or dtype == np.int64, f"expected floats or int64, not {dtype}")
    wide = np.float32 if is_half(dtype) else dtype
    y = b.cast(c.einsum(b, equation, [b.cast(x.value, wide) for x in operands]), dtype)
    return Tensor.possible_view(y, operands if len(operands) == 1 else [])
