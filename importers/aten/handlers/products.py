"""Matrix products."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints, Scalar
from netkiln.importers.aten.handlers.arithmetic import scaled
from netkiln.importers.aten.promotion import promoted, result_type
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import is_float, require


@handles("matmul mm bmm mv dot vdot")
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


@handles("einsum")
def einsum(b: Builder, equation: str, operands: list[Tensor], path: Ints | None = None) -> Tensor:
    """PyTorch gives a view if it only rearranges, and widens integers if it sums."""
    require(operands and not any(x.encoding for x in operands), "expected unquantized operands")
    dtype = result_type(*(x.value for x in operands))
    require(is_float(dtype) or dtype == np.int64, f"expected floats or int64, not {dtype}")
    wide = np.float32 if dtype == np.float16 else dtype
    y = b.cast(c.einsum(b, equation, [b.cast(x.value, wide) for x in operands]), dtype)
    return Tensor.possible_view(y, operands if len(operands) == 1 else [])
