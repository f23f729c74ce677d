"""Matrix products."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.registry import handles
from netkiln.support import is_float
from netkiln.support.dtypes import promote_types


@handles("MatMul")
def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    return c.matmul(b, lhs, rhs)


@handles("Gemm")
def gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if is_float(x.dtype) or factor == 1:
            return x if factor == 1 else x * factor
        return b.cast(x, np.float64) * factor

    product = scaled(matmul(b, transposed(b, lhs, transA), transposed(b, rhs, transB)), alpha)
    if addend is not None and beta:
        terms = product, scaled(addend, beta)
        product = c.total(b.cast(x, promote_types(terms[0].dtype, terms[1].dtype)) for x in terms)
    return b.cast(product, lhs.dtype)


def transposed(b: Builder, x: Value, is_asked: int) -> Value:
    return b.move_axis(x, -1, -2) if is_asked and x.rank > 1 else x


@handles("Einsum")
def einsum(b: Builder, *operands: Value, equation: str) -> Value:
    return c.einsum(b, equation, operands)
