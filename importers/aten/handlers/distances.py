"""Distances and similarities between vectors."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape
from netkiln.importers import compositions as c
from netkiln.importers.aten.handlers.reductions import norm
from netkiln.importers.aten.promotion import floating, promoted
from netkiln.importers.aten.registry import handles
from netkiln.support import require
from netkiln.support.limits import check_computed


@handles("pairwise_distance")
def pairwise_distance(
    b: Builder, x: Value, y: Value, order: float, epsilon: float, keep: bool
) -> Value:
    x, y = promoted(b, x, y)
    return norm(b, floating(b, x - y) + epsilon, order, [-1], keep)


@handles("dist")
def distance(b: Builder, x: Value, y: Value, order: float = 2) -> Value:
    x, y = promoted(b, x, y)
    return norm(b, x - y, order)


@handles("cdist _cdist_forward")
def between_rows(b: Builder, x: Value, y: Value, order: float, mode: int | None = None) -> Value:
    require(min(x.rank, y.rank) >= 2, f"expected matrices, not {x} and {y}")
    return norm(b, b.unsqueeze(x, -2) - b.unsqueeze(y, -3), order, [-1])


@handles("pdist _pdist_forward")
def among_rows(b: Builder, x: Value, order: float = 2) -> Value:
    require(x.rank == 2, f"expected a matrix, not {x}")
    check_computed(count := int(x.shape[0]), count)
    first, second = (b.gather(x, rows) for rows in np.triu_indices(count, 1))
    return norm(b, first - second, order, [-1])


@handles("cosine_similarity")
def cosine_similarity(b: Builder, x: Value, y: Value, axis: int = 1, least: float = 1e-8) -> Value:
    shape = broadcast_shape(x.shape, y.shape)
    both = [b.broadcast(v, shape) for v in promoted(b, x, y, to_float=True)]
    units = (v / b.maximum(norm(b, v, 2, [axis], True), least) for v in both)
    return b.reduce("sum", c.product(units), [axis], keep=False)
