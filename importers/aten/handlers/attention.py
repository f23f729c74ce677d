"""Attention."""

import math
from functools import partial

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.handlers.normalization import layer_norm
from netkiln.importers.aten.handlers.properties import refuse_dropout
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions.heads import repeat_heads
from netkiln.support import DType, is_float, require

KEY_PADDING_MASK = 1


def _blocking(b: Builder, is_hidden: Value, dtype: DType) -> Value:
    require(is_float(dtype), f"attention needs floats, not {dtype}")
    return b.select(is_hidden, b.constant(-math.inf, dtype), 0)


@handles("scaled_dot_product_attention")
def scaled_dot_product_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    shares_heads: bool = False,
) -> Value:
    """A query that may see no key gives zeros."""
    refuse_dropout(dropout)
    require(
        min(query.rank, key.rank, value.rank) >= 2 + shares_heads, "an operand has too few axes"
    )
    if shares_heads:
        key, value = (repeat_heads(b, x, query.shape[-3]) for x in (key, value))
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    if mask is not None and mask.dtype == bool:
        mask = _blocking(b, ~mask, query.dtype)
    if is_causal:
        rows, columns = b.unsqueeze(b.iota(query.shape[-2]), 1), b.iota(key.shape[-2])
        future = _blocking(b, columns > rows, query.dtype)
        if mask is None:
            return c.attention(b, query, key, value, scale, future)
        mask = mask + future
    y = c.attention(b, query, key, value, scale, mask)
    return y if mask is None else b.select(b.equal(b.reduce("max", mask, [-1]), -math.inf), 0, y)


@handles("_native_multi_head_attention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Value, Value | None]:
    """The mask hides a key wherever it is not zero, even if it holds floats."""
    fits = query.rank == 3 and heads > 0 and query.shape[2] == width > 0 and width % heads == 0
    require(fits, f"{query} is no batch of sequences with {heads} heads of {width} features")

    def in_heads(x: Value, weight: Value, bias: Value) -> Value:
        return b.move_axis(b.reshape(c.linear(b, x, weight, bias), (*x.shape[:2], heads, -1)), 2, 1)

    thirds = (c.split_evenly(b, x, 0, 3) for x in (in_weight, in_bias))
    queries, keys, values = map(in_heads, (query, key, value), *thirds)
    scores = b.matmul(queries, b.move_axis(keys, -1, -2)) * (width // heads) ** -0.5
    if mask is not None:
        if mask_type == KEY_PADDING_MASK and mask.rank == 2:
            mask = b.reshape(mask, (mask.shape[0], 1, 1, mask.shape[1]))
        scores += _blocking(b, b.cast(mask, bool), scores.dtype)
    weights = b.softmax(scores, -1)
    mixed = b.reshape(b.move_axis(b.matmul(weights, values), 1, 2), query.shape)
    if averages_weights:
        weights = c.mean(b, weights, [1], keep=False)
    return c.linear(b, mixed, out_weight, out_bias), weights if needs_weights else None


@handles("_transformer_encoder_layer_fwd")
def encoder_layer(
    b: Builder,
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    uses_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_gain: Value,
    first_shift: Value,
    second_gain: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = in_weight, in_bias, out_weight, out_bias
        y, _ = multi_head_attention(b, x, x, x, width, heads, *weights, mask, mask_type=mask_type)
        return y

    def feed_forward(x: Value) -> Value:
        hidden = c.linear(b, x, up_weight, up_bias)
        return c.linear(
            b, c.gelu(b, hidden) if uses_gelu else c.relu(b, hidden), down_weight, down_bias
        )

    for layer, gain, shift in (
        (attend, first_gain, first_shift),
        (feed_forward, second_gain, second_shift),
    ):
        norm = partial(layer_norm, b, shape=[width], gain=gain, bias=shift, epsilon=epsilon)
        x = x + layer(norm(x)) if norm_first else norm(x + layer(x))
    return x
