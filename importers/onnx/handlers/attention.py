"""ONNX Runtime's attention."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import common_shape, is_one
from netkiln.importers import compositions as c
from netkiln.importers.arguments import Pack
from netkiln.importers.compositions.heads import join_heads, repeat_heads, rotate, split_heads
from netkiln.importers.onnx.handlers.microsoft import scaled_matmul
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import NetkilnError, is_fixed, maximum, provably, require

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
            lowest = b.constant(np.finfo(query.dtype).min)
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
        return join_heads(b, c.attention(b, query, keys, values, _scale(self.scale, query), mask))


def _scale(given: float, query: Value) -> float:
    return given or 1 / math.sqrt(max(query.shape[-1], 1))


def _places(b: Builder, count: int) -> Value:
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
    places = b.cast(_places(b, total), mask.dtype)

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
    if past := _past(past_keys, past_values):
        keys, values = (b.concat(pair, 2) for pair in zip(past, (keys, values), strict=True))
    y = scoring.attend(b, query, keys, values, keys.shape[2] - new, mask, score_bias)
    return y, keys, values


def _unpacked(b: Builder, x: Value, count: int) -> list[Value]:
    """From [batch, token, head, count, feature]."""
    require(x.rank == 5 and x.shape[3] == count, f"{x} is not {count} packed projections")
    shape = *x.shape[:2], x.shape[2] * x.shape[4]
    return [b.reshape(part, shape) for part in c.split_evenly(b, x, 3, count)]


def _past(keys: Value | None, values: Value | None) -> tuple[Value, Value] | None:
    require((keys is None) == (values is None), "a past needs both keys and values")
    if keys is None or values is None:
        return None
    require(keys.rank == values.rank == 4, f"{keys} and {values} are no earlier keys and values")
    return keys, values


@handles("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: Value,
    keys: Value | None,
    values: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    lasts: Value,
    total: int,
    cosines: Value | None = None,
    sines: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_gain: Value | None = None,
    key_gain: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> tuple[Value, Value, Value]:
    """`lasts` has the position of each sequence's last token, and `total` is the longest length."""
    require(k_quant_type == v_quant_type == "NONE", "a quantized cache is not supported")
    require(not sliding_window_cache, "sliding_window_cache is not supported")
    require(query_gain is key_gain is None, "q_norm_weight and k_norm_weight are not supported")
    require(query_lengths is None, "query_seqlens is not supported")
    if keys is None or values is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, keys, values = c.split(b, split_heads(b, query, sum(counts)), 1, counts)
    else:
        query = split_heads(b, query, num_heads)
        keys, values = (split_heads(b, x, kv_num_heads) for x in (keys, values))
    batch, _, length, _ = query.shape
    require(keys.shape[2] == length, "it needs as many new keys as queries")
    past = _past(past_keys, past_values)
    cache = _Cache.of(
        b, b.reshape(lasts, (batch, 1)), length, total, past[0].shape[2] if past else 0
    )
    if do_rotary:
        if cosines is None or sines is None:
            raise NetkilnError("do_rotary needs tables of cosines and sines")
        places = cache.places
        if positions is not None:  # of which a first prompt reads only the first
            first = b.slice(b.slice(positions, 0, 0, 1), -1, 0, 1)
            places = b.select(cache.is_first, places + first, positions)
        turn = partial(_rotated, b, places, cosines, sines, interleaved=bool(rotary_interleaved))
        query, keys = turn(query), turn(keys)
    keys, values = map(cache.joined, past or (None, None), (keys, values))
    mask = b.select(cache.is_seen(causal, local_window_size), 0, b.constant(-math.inf, query.dtype))
    if score_bias is not None:
        mask += b.pad_axis(score_bias, -1, 0, cache.room - score_bias.shape[-1])
    if sinks is None and smooth_softmax == 1:
        sinks = b.constant([0], query.dtype)
    shared = repeat_heads(b, keys, num_heads), repeat_heads(b, values, num_heads)
    y = _capped_attention(b, query, *shared, mask, _scale(scale, query), softcap, sinks)
    return join_heads(b, y), keys, values


@dataclass(frozen=True)
class _Cache:
    """Where GroupQueryAttention puts the new tokens of each sequence."""

    b: Builder
    is_first: Value  # whether this is a first prompt, which ignores the past
    starts: Value  # int64[batch, 1]
    ends: Value  # likewise; in a first prompt, padding may follow
    length: int  # of the new tokens
    room: int
    appends: bool  # to the whole past, in each sequence

    @staticmethod
    def of(b: Builder, lasts: Value, length: int, total: int, past: int) -> "_Cache":
        """A past of a fixed length may be a buffer with room to spare. One in symbols grows.

        A lone sequence then must fill it, so that a tied state is never copied.
        """
        ends, grows = b.cast(lasts, np.int64) + 1, not is_fixed(past)
        if grows:
            require(total == past + length, "a cache whose length is a symbol holds only the past")
            total = past + length
        require(total >= length, f"{length} new tokens exceed the total length of {total}")
        is_first = b.equal(b.constant(total, np.int64), length)
        starts = b.select(is_first, 0, ends - length)
        fits = (ends > 0) & (ends <= total) & (starts >= 0) & (starts <= past)
        appends = provably(past == 0) or (grows and is_one(ends.size))
        if appends:
            fits &= b.equal(starts, past)
            starts = b.full(ends.shape, past, np.int64)
        ends = b.check(ends, fits, "seqlens_k does not fit the lengths of the past and the total")
        appends = appends and provably(total == past + length)
        return _Cache(b, is_first, starts, ends, length, maximum(total, past), appends)

    @property
    def places(self) -> Value:
        return self.starts + _places(self.b, self.length)

    def joined(self, past: Value | None, new: Value) -> Value:
        """Zeros fill the room after the new tokens."""
        b = self.b
        both = new if past is None else b.concat([past, new], 2)
        if self.appends:
            return both
        cells, count = _places(b, self.room), both.shape[2]
        later = b.minimum(cells - self.starts + (count - self.length), count)
        sources = b.unsqueeze(b.select(cells < self.starts, cells, later), 1)
        sources = b.broadcast(sources, (*both.shape[:2], self.room))
        return c.gather_batched(b, b.pad_axis(both, 2, 0, 1), sources, 2)

    def is_seen(self, causal: int, window: int) -> Value:
        """For each sequence, query and cell. A window includes the query's own token."""
        b = self.b
        cells, places = _places(b, self.room), c.unsqueeze(b, self.places, [1, 3])
        is_seen = cells < b.along(self.ends, 0, 4)
        if causal:
            is_seen &= cells <= places
        return is_seen & (cells > places - window) if window > 0 else is_seen


def _capped_attention(
    b: Builder,
    query: Value,
    keys: Value,
    values: Value,
    mask: Value,
    scale: float,
    cap: float,
    sinks: Value | None,
) -> Value:
    """A head's sink is the score of one more key, whose value is zero."""
    if sinks is not None:
        keys, values = (b.pad_axis(x, 2, 0, 1) for x in (keys, values))
        is_sink = b.equal(b.iota(keys.shape[2]), mask.shape[3])
        mask = b.select(is_sink, b.along(sinks, 1, 4), b.pad_axis(mask, 3, 0, 1))
    if cap <= 0:
        return c.attention(b, query, keys, values, scale, mask)
    scores = b.tanh(b.matmul(query, b.move_axis(keys, -1, -2)) * (scale / cap)) * cap
    return b.matmul(b.softmax(scores + mask, -1), values)


@handles("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Value:
    """A lone position is the first token's. ONNX Runtime ignores the scale."""
    require(not is_packed_batching, "is_packed_batching is not supported")
    require(x.rank in (3, 4) and cosines.rank == 2, f"cannot turn {x} by the table {cosines}")
    if rotary_embedding_dim:
        require(x.rank == 4 or num_heads, "rotary_embedding_dim needs num_heads")
        cosines, sines = (b.slice(t, 1, 0, rotary_embedding_dim // 2) for t in (cosines, sines))
    count = num_heads or x.shape[-1] // max(2 * cosines.shape[1], 1)
    heads = x if x.rank == 4 else split_heads(b, x, count)
    if positions.rank < 2:
        positions = b.reshape(b.cast(positions, np.int64), (1, 1)) + b.iota(heads.shape[2])
    y = _rotated(b, positions, cosines, sines, heads, interleaved=bool(interleaved))
    return y if x.rank == 4 else join_heads(b, y)


def _rotated(
    b: Builder, positions: Value, cosines: Value, sines: Value, x: Value, *, interleaved: bool
) -> Value:
    """The tables have a row for each position."""
    fits = cosines.rank == positions.rank == 2 and cosines.shape == sines.shape
    require(fits, f"cannot look {positions} up in {cosines} and {sines}")
    require(positions.shape[1] == x.shape[2], f"{positions} are not the positions of {x}")
    rows = b.unsqueeze(c.checked_indices(b, positions, cosines.shape[0], wrap=False), 1)
    return rotate(b, x, b.gather(cosines, rows), b.gather(sines, rows), interleaved=interleaved)
