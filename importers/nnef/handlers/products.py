"""Matrix products."""

from netkiln.dialect import Value
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import operation
from netkiln.support import require


@operation
def matmul(
    b: NnefBuilder,
    A: Value,  # noqa: N803
    B: Value,  # noqa: N803
    transposeA: bool = False,  # noqa: N803
    transposeB: bool = False,  # noqa: N803
) -> Value:
    require(A.rank == B.rank >= 2, f"expected matrices of one rank, not {A} and {B}")
    operands = zip(b.unified(A, B), (transposeA, transposeB), strict=True)
    return b.matmul(*(b.move_axis(x, -1, -2) if flipped else x for x, flipped in operands))


@operation
def linear(b: NnefBuilder, input: Value, filter: Value, bias: Value | None = None) -> Value:
    product = matmul(b, input, filter, transposeB=True)
    if bias is None:
        return product
    if bias.shape == product.shape[-1:] and not b.is_tract:  # as the Khronos runtimes have it
        bias = b.with_rank(bias, product.rank)
    return b.add(*b.operands(product, bias))
