"""ONNX Runtime's embeddings, norms and activations for transformers."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.handlers.normalization import layer_norm
from netkiln.importers.onnx.handlers.quantized import dequantize
from netkiln.importers.onnx.registry import handles
from netkiln.support import NetkilnError, require
from netkiln.support.dtypes import promote_types


@handles("com.microsoft.EmbedLayerNormalization", widens_halves=False)
def embed(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gain: Value,
    bias: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    """The embeddings, how many tokens the mask keeps of each sequence, and the sums of the rows."""

    def rows(table: Value, indices: Value) -> Value:
        found = b.gather(table, c.checked_indices(b, indices, table.shape[0], wrap=False))
        return b.cast(found, promote_types(table.dtype, np.float32))

    require(ids.rank == words.rank == positions.rank == 2, f"cannot embed {ids} by {words}")
    if position_ids is None:
        require(ids.shape[1] <= positions.shape[0], f"it has only {positions.shape[0]} positions")
        position_ids = b.iota(ids.shape[1])
    sums = rows(words, ids) + rows(positions, position_ids)
    if segment_ids is not None:
        if segments is None:
            raise NetkilnError("its segments need a table")
        sums += rows(segments, segment_ids)
    y = layer_norm(b, sums, gain, bias, axis=-1, epsilon=epsilon)[0]
    flags = b.full(ids.shape, 0, np.int32) if mask is None else b.cast(b.equal(mask, 1), np.int32)
    return (
        b.cast(y, words.dtype),
        b.reduce("sum", flags, [1], keep=False),
        b.cast(sums, words.dtype),
    )


@handles("com.microsoft.QEmbedLayerNormalization")
def embed_codes(
    b: Builder, ids: Value, segment_ids: Value | None, *inputs: Value | None, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    """The codes of five tensors come before the mask, and their scales and zero points after it."""
    require(len(inputs) == 16, f"expected 18 inputs, not {len(inputs) + 2}")
    words, positions, segments, gain, bias = (
        None if codes is None or scale is None else dequantize(b, codes, scale, zero)
        for codes, scale, zero in zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    )
    if words is None or positions is None or gain is None or bias is None:
        raise NetkilnError("only the segments and the mask may be left out")
    tables = words, positions, segments
    return embed(b, ids, segment_ids, *tables, gain, bias, inputs[5], epsilon=epsilon)[:2]


@handles("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    sums = c.with_bias(b, x, bias, -1) + skip
    return *layer_norm(b, sums, gain, shift, axis=-1, epsilon=epsilon), sums


@handles("SimplifiedLayerNormalization")
def rms_norm(
    b: Builder, x: Value, gain: Value, *, axis: int, epsilon: float
) -> tuple[Value, Value]:
    root = c.root_mean_square(b, x, range(normalize_axis(axis, x.rank), x.rank), epsilon)
    return b.cast(x / root, gain.dtype) * gain, 1 / root


@handles("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    """In the place of a layer norm's mean it gives zeros."""
    sums = c.with_bias(b, x, bias, -1) + skip
    y, inverse = rms_norm(b, sums, gain, axis=-1, epsilon=epsilon)
    return y, b.full(inverse.shape, 0, inverse.dtype), inverse, sums


@handles("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(b: OnnxBuilder, x: Value, bias: Value | None = None) -> Value:
    return c.gelu(b, x if bias is None else x + bias, tanh=b.operator == "FastGelu")


@handles("com.microsoft.QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * c.sigmoid(b, x if alpha == 1 else x * alpha)


@handles("com.microsoft.BiasSplitGelu")
def gated_gelu(b: Builder, x: Value, bias: Value) -> Value:
    signal, gate = c.split_evenly(b, x + bias, -1, 2)
    return signal * c.gelu(b, gate)


@handles("com.microsoft.BiasAdd")
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip
