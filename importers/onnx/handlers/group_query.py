"""ONNX Runtime's attention for language models, which keeps their cache."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import is_one
from netkiln.importers import compositions as c
from netkiln.importers.compositions.heads import join_heads, repeat_heads, split_heads
from netkiln.importers.onnx.handlers.attention import past_of, scale_of, shared_iota
from netkiln.importers.onnx.handlers.rotary import rotated
from netkiln.importers.onnx.registry import handles
from netkiln.support import NetkilnError, is_fixed, maximum, provably, require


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
    past = past_of(past_keys, past_values)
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
        turn = partial(rotated, b, places, cosines, sines, interleaved=bool(rotary_interleaved))
        query, keys = turn(query), turn(keys)
    keys, values = map(cache.joined, past or (None, None), (keys, values))
    mask = b.select(cache.is_seen(causal, local_window_size), 0, b.constant(-math.inf, query.dtype))
    if score_bias is not None:
        mask += b.pad_axis(score_bias, -1, 0, cache.room - score_bias.shape[-1])
    if sinks is None and smooth_softmax == 1:
        sinks = b.constant([0], query.dtype)
    shared = repeat_heads(b, keys, num_heads), repeat_heads(b, values, num_heads)
    y = _capped_attention(b, query, *shared, mask, scale_of(scale, query), softcap, sinks)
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
        return self.starts + shared_iota(self.b, self.length)

    def joined(self, past: Value | None, new: Value) -> Value:
        """Zeros fill the room after the new tokens."""
        b = self.b
        both = new if past is None else b.concat([past, new], 2)
        if self.appends:
            return both
        cells, count = shared_iota(b, self.room), both.shape[2]
        later = b.minimum(cells - self.starts + (count - self.length), count)
        sources = b.unsqueeze(b.select(cells < self.starts, cells, later), 1)
        sources = b.broadcast(sources, (*both.shape[:2], self.room))
        return c.gather_batched(b, b.pad_axis(both, 2, 0, 1), sources, 2)

    def is_seen(self, causal: int, window: int) -> Value:
        """For each sequence, query and cell. A window includes the query's own token."""
        b = self.b
        cells, places = shared_iota(b, self.room), c.unsqueeze(b, self.places, [1, 3])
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
