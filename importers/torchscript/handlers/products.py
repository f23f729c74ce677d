"""Matrix products."""

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.pytorch.promotion import promoted
from netkiln.importers.torchscript.arguments import Ints, Scalar
from netkiln.importers.torchscript.handlers.arithmetic import scaled
from netkiln.importers.torchscript.registry import handles


@handles("matmul mm bmm mv dot")
def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    return c.matmul(b, lhs, rhs)


@handles("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return c.linear(b, x, weight, bias)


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
def einsum(b: Builder, equation: str, operands: list[Value], path: Ints | None = None) -> Value:
    return c.einsum(b, equation, operands)
