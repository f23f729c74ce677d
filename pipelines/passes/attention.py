"""Finds attention in its spelled-out forms, whatever format wrote them."""

import functools
import math
import operator
from collections.abc import Iterator

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.dialect.strides import Strided
from netkiln.pipelines.passes.algebra import either_way, is_same, number, unscaled
from netkiln.pipelines.patterns import Patterns
from netkiln.support import is_fixed, provably

ATTENTION: Patterns[Builder] = Patterns()

_HIDING = -1e30  # adding a score to a number this low leaves it as it is
_MOST_STORED_MASK, _MOST_TESTED_MASK = 2**19, 2**24  # elements


@ATTENTION.on(ops.Reshape)
def mask_between_reshapes(b: Builder, op: ops.Reshape) -> Value | None:
    """Swin splits its scores' first axis only to add a mask to them."""
    add = op.input.producer
    if not isinstance(add, ops.Add) or not op.input.has_one_use or add.lhs.spec != op.input.spec:
        return None
    split, mask = add.lhs.producer, add.rhs
    if not isinstance(split, ops.Reshape) or split.input.shape != op.shape or not mask.size:
        return None
    if not is_fixed(op.input.size) or not (
        spread := Strided.dense(mask.shape).broadcast(split.shape).reshaped(op.shape)
    ):
        return None
    shape = (size if stride else 1 for size, stride in zip(op.shape, spread.strides, strict=True))
    return split.input + b.reshape(mask, shape)


@ATTENTION.on(ops.Matmul)
def attention(b: Builder, op: ops.Matmul) -> Value | None:
    weights, zeroes_nan = _without_nan_guard(op.lhs)
    softmax = weights.producer
    if not _is_plain_product(op) or not op.lhs.has_one_use or not isinstance(softmax, ops.Softmax):
        return None
    if softmax.axis != weights.rank - 1 or not softmax.input.has_one_use:
        return None
    for scaled, *maskings in _maskings(softmax.input):
        scale, scores = unscaled(scaled)
        product = scores.producer
        is_whole = scores.has_one_use and scores.shape == weights.shape
        if is_whole and isinstance(product, ops.Matmul) and _is_plain_product(product):
            query, keys = unscaled(product.lhs), unscaled(product.rhs)
            scale *= query.factor * keys.factor
            terms = [b.with_rank(_as_term(b, masking), scores.rank) for masking in maskings]
            mask = _settled(b, functools.reduce(operator.add, terms)) if terms else None
            traits = scale, zeroes_nan, any(isinstance(x, ops.Select) for x in maskings)
            heads = scores.shape[:-2]
            each = (b.broadcast(x, (*heads, *x.shape[-2:])) for x in (keys.value, op.rhs))
            return b.emit(ops.Attention(query.value, next(each), next(each), mask, *traits))
    return None


@ATTENTION.on(ops.Matmul)
def zero_rows_last(b: Builder, op: ops.Matmul) -> Value | None:
    """ONNX's Attention zeroes the weights of a query that may see no key, and so its result."""
    match op.lhs.producer:
        case ops.Select(is_blind, zero, Value(producer=ops.Softmax()) as weights):
            is_by_rows = is_blind.shape[-1:] == (1,) and weights.spec == op.lhs.spec
            if is_by_rows and number(zero) == 0 and op.lhs.has_one_use and _is_plain_product(op):
                y, known = b.emit(op.replace(lhs=weights)), b.computed(is_blind)
                return y if known is not None and not known.any() else b.select(is_blind, 0, y)
    return None


@ATTENTION.on(ops.Reshape)
def product_by_heads(b: Builder, op: ops.Reshape) -> Value | None:
    """Core ATen's product has one batch axis, into which it merges the heads."""
    merged = op.input.producer
    if not isinstance(merged, ops.Matmul) or not _is_plain_product(merged):
        return None
    match merged.lhs.producer, merged.rhs.producer:
        case ops.Reshape(lhs), ops.Reshape(rhs) if len(op.shape) > op.input.rank == 3:
            pairs = (lhs.shape, merged.lhs), (rhs.shape, merged.rhs), (op.shape, op.input)
            if op.input.has_one_use and all(x == op.shape[:-2] + y.shape[1:] for x, y in pairs):
                return b.emit(merged.replace(lhs=lhs, rhs=rhs))
    return None


@ATTENTION.on(ops.Select)
def blind_by_mask(b: Builder, op: ops.Select) -> Value | None:
    """Core ATen asks whether all of a query's scores are -inf, as only the mask makes them."""
    softmax, tested = op.otherwise.producer, _all_hidden(op.condition)
    if not isinstance(softmax, ops.Softmax) or tested is None or not is_same(tested, softmax.input):
        return None
    if not _is_filled_with(op.chosen, 0) or op.otherwise.spec != op.infer():
        return None
    for scores, *masks in _maskings(tested):
        if isinstance(scores.producer, ops.Matmul) and len(masks) < 2:
            if not masks:
                return op.otherwise
            peaks = b.reduce("max", b.with_rank(_as_term(b, masks[0]), tested.rank), [-1])
            return b.select(b.equal(peaks, -math.inf), 0, op.otherwise)
    return None


def _all_hidden(condition: Value) -> Value | None:
    """The `x` of `not any(not x == -inf)` along the last axis."""
    match _negated(condition):
        case ops.Compare(zero, Value(producer=ops.Reduce(seen, "max", axes)), "lt"):
            is_any = _is_filled_with(zero, 0) and axes == (seen.rank - 1,)
            match _negated(seen.producer.input) if isinstance(seen.producer, ops.Cast) else None:
                case ops.Compare(x, lowest, "eq") if is_any and number(lowest) == -math.inf:
                    return x
    return None


def _negated(value: Value) -> Op | None:
    op = value.producer
    return op.lhs.producer if isinstance(op, ops.Xor) and _is_filled_with(op.rhs, True) else None


def _is_filled_with(value: Value, fill: float) -> bool:
    known = (op.input if isinstance(op := value.producer, ops.Broadcast) else value).constant
    return known is not None and bool((known == fill).all())


def _settled(b: Builder, mask: Value) -> Value | None:
    """Exporters compute a known mask from smaller constants, and often it hides nothing."""
    known = b.computed(mask) if provably(mask.size <= _MOST_TESTED_MASK) else None
    if known is not None and not known.any():
        return None
    return mask if known is None or known.size > _MOST_STORED_MASK else b.constant(known)


def _is_plain_product(op: ops.Matmul) -> bool:
    """All heads may share one matrix, unless it is a weight, which a product would pack."""
    has_heads = op.lhs.rank == op.rhs.rank or op.rhs.constant is None
    return len(op.operands) == 2 and op.clamp == ops.UNBOUNDED and has_heads


def _without_nan_guard(value: Value) -> tuple[Value, bool]:
    """PyTorch's exporters write `where(isnan(weights), 0, weights)`."""
    match value.producer:
        case ops.Select(Value(producer=ops.Compare(lhs, rhs, "ne")), zero, weights):
            if number(zero) == 0 and is_same(lhs, weights) and is_same(rhs, weights):
                return weights, True
    return value, False


def _maskings(value: Value) -> Iterator[tuple[Value, *tuple[Value | ops.Select, ...]]]:
    """Each way to see a value as scores with one or two terms added, or with some replaced."""
    yield (value,)
    match op := value.producer:
        case ops.Add():
            yield from either_way(op)
            for biased, mask in either_way(op):
                if isinstance(inner := biased.producer, ops.Add) and biased.has_one_use:
                    yield from (
                        (*pair, mask) for pair in either_way(inner) if biased.spec == value.spec
                    )
        case ops.Select(_, chosen, otherwise):
            for scores, fill in (chosen, otherwise), (otherwise, chosen):
                if (number(fill) or 0) <= _HIDING:
                    yield scores, op


def _as_term(b: Builder, masking: Value | ops.Select) -> Value:
    if isinstance(masking, Value):
        return masking
    chosen, otherwise = (0 if number(x) is None else x for x in (masking.chosen, masking.otherwise))
    return b.select(masking.condition, chosen, otherwise)
