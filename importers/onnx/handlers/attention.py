"""ONNX Runtime's attention."""

import math
from dataclasses import dataclass

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape, is_one
from netkiln.importers import compositions as c
from netkiln.importers.arguments import Pack
from netkiln.importers.compositions.heads import join_heads, split_heads
from netkiln.importers.onnx.handlers.microsoft import scaled_matmul
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import provably, require
from netkiln.support.dtypes import float_info

_NO_SHARED_BUFFER = "a past that shares its buffer with the present is not supported"


@dataclass(frozen=True, kw_only=True)
class Scoring(Pack):
    """The attributes that Attention, QAttention and MultiHeadAttention share."""

    num_heads: int
    scale: float = 0
    unidirectional: int = 0
    mask_filter_value: float = -10000

    def mask(
        self, b: Builder, query: Value, keys: Value, past: int, given: Value | None
    ) -> Value | None:
        """What is added to the scores. The future is hidden even where padding hides all else."""
        (batch, _, length, _), total = query.shape, keys.shape[2]
        mask = None
        if (
            given is not None
            and (is_seen := _seen_keys(b, given, batch, length, total)) is not None
        ):
            mask = b.select(is_seen, 0, b.constant(self.mask_filter_value, query.dtype))
        if self.unidirectional and not is_one(length):
            require(total == past + length, "causal attention needs as many new keys as queries")
            is_future = b.iota(total) > b.along(b.iota(length), 2, 4) + past
            lowest = b.constant(float_info(query.dtype).min)
            mask = b.select(is_future, lowest, 0 if mask is None else mask)
        return mask

    def attend(
        self,
        b: Builder,
        query: Value,
        keys: Value,
        values: Value,
        past: int,
        given_mask: Value | None,
        score_bias: Value | None = None,
    ) -> Value:
        """The keys and the values begin with `past` earlier ones."""
        terms = [
            x for x in (score_bias, self.mask(b, query, keys, past, given_mask)) if x is not None
        ]
        mask = c.total(terms) if terms else None
        return join_heads(b, c.attention(b, query, keys, values, scale_of(self.scale, query), mask))


def scale_of(given: float, query: Value) -> float:
    return given or 1 / math.sqrt(max(query.shape[-1], 1))


def shared_iota(b: Builder, count: int) -> Value:
    """An op rather than a weight, so that all layers come to share what is computed from it."""
    return b.emit(ops.Iota(count))


def _seen_keys(b: Builder, mask: Value, batch: int, length: int, total: int) -> Value | None:
    """A mask has a flag for each key, or for each query and key, or else it has bounds.

    Those are each sequence's end, and then perhaps each one's start.
    """
    problem = f"{mask} is no mask for {batch} sequence(s) of {length} queries and {total} keys"
    require(1 <= mask.rank <= 3, problem)
    if mask.rank == 2 and is_one(mask.shape[1]):  # it stands for all keys alike
        return None
    if mask.rank > 1:
        common_shape(mask.shape, (batch, *[length] * (mask.rank - 2), total), problem)
        return b.reshape(mask, (batch, 1, length if mask.rank == 3 else 1, total)) > 0
    places = b.cast(shared_iota(b, total), mask.dtype)

    def bounds(first: int) -> Value:
        return b.along(b.slice(mask, 0, first, first + batch), 0, 4)

    if provably(mask.size == 2 * batch):
        return (places < bounds(0)) & (places >= bounds(batch))
    if not provably(mask.size == 3 * batch + 2):  # whose rest repeats the ends as running sums
        require(mask.size == batch, problem)
    return places < bounds(0)


def _self_attention(
    b: Builder,
    scoring: Scoring,
    projections: list[Value],
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None = None,
) -> tuple[Value, ...]:
    """The past and the present are keys and values in one tensor, if those are alike."""
    query, *cache = (split_heads(b, x, scoring.num_heads) for x in projections)
    if past is not None:
        require(past.rank == 5 and past.shape[0] == 2, f"{past} are no earlier keys and values")
        cache = [b.concat([c.pick(b, past, 0, at), x], 2) for at, x in enumerate(cache)]
    keys, values = cache
    y = scoring.attend(b, query, keys, values, keys.shape[2] - query.shape[2], mask, score_bias)
    return (y, b.stack(cache, 0)) if keys.shape == values.shape else (y,)


@handles("com.microsoft.Attention")
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    scoring: Scoring,
    qkv_hidden_sizes: Ints | None = None,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
) -> tuple[Value, ...]:
    """With a product for each of the three projections, the kernels are a plain model's."""
    require(not past_present_share_buffer, _NO_SHARED_BUFFER)
    require(not do_rotary, "do_rotary is not supported, as in ONNX Runtime on a CPU")
    require(weights.rank == 2, f"expected a matrix of weights, not {weights}")
    widths = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    require(len(widths) == 3, f"expected three qkv_hidden_sizes, not {widths}")
    projections = [b.matmul(x, part) for part in c.split(b, weights, 1, widths)]
    if bias is not None:
        projections = list(map(b.add, projections, c.split(b, bias, 0, widths)))
    return _self_attention(b, scoring, projections, mask, past, score_bias)


@handles("com.microsoft.QAttention")
def quantized_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    input_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    scoring: Scoring,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
) -> tuple[Value, ...]:
    require(not past_present_share_buffer, _NO_SHARED_BUFFER)
    require(not do_rotary, "do_rotary is not supported, as in ONNX Runtime on a CPU")
    joint = scaled_matmul(b, x, weights, input_scale, weight_scale, input_zero, weight_zero, bias)
    return _self_attention(b, scoring, c.split_evenly(b, joint, -1, 3), mask, past)


@handles("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: Value,
    keys: Value | None = None,
    values: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    scoring: Scoring,
) -> tuple[Value, Value, Value]:
    """Keys and values that come in heads are an earlier step's, and have their bias already."""
    require(past_length is None and beams is None, _NO_SHARED_BUFFER)
    if keys is None:
        parts = _unpacked(b, query, 3)
    else:
        parts = [query, *(_unpacked(b, keys, 2) if values is None else (keys, values))]
    if bias is not None:
        widths = [x.shape[-1] * (scoring.num_heads if x.rank == 4 else 1) for x in parts]
        shares = zip(parts, c.split(b, bias, 0, widths), strict=True)
        parts = [x if x.rank == 4 else x + share for x, share in shares]
    require(parts[0].rank == 3, f"{query} is no batch of sequences")
    query, keys, values = (
        x if x.rank == 4 else split_heads(b, x, scoring.num_heads) for x in parts
    )
    new = keys.shape[2]
    if past := past_of(past_keys, past_values):
        keys, values = (b.concat(pair, 2) for pair in zip(past, (keys, values), strict=True))
    y = scoring.attend(b, query, keys, values, keys.shape[2] - new, mask, score_bias)
    return y, keys, values


def _unpacked(b: Builder, x: Value, count: int) -> list[Value]:
    """From [batch, token, head, count, feature]."""
    require(x.rank == 5 and x.shape[3] == count, f"{x} is not {count} packed projections")
    shape = *x.shape[:2], x.shape[2] * x.shape[4]
    return [b.reshape(part, shape) for part in c.split_evenly(b, x, 3, count)]


def past_of(keys: Value | None, values: Value | None) -> tuple[Value, Value] | None:
    require((keys is None) == (values is None), "a past needs both keys and values")
    if keys is None or values is None:
        return None
    require(keys.rank == values.rank == 4, f"{keys} and {values} are no earlier keys and values")
    return keys, values
