"""tract's arithmetic, resizing and attention."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles, handles_each, operation
from netkiln.support import (
    Array,
    DType,
    NetkilnError,
    is_float,
    is_integer,
    possibly,
    provably,
    require,
)
from netkiln.support.dtypes import DTYPES

_DTYPES = {name.replace("ui", "u"): dtype for name, dtype in DTYPES.items() if name != "i1"}
_DTYPES |= {"bool": DTYPES["i1"], "tdim": DTYPES["i64"]}


def tract_dtype(name: str) -> DType:
    require(name.lower() in _DTYPES, f"the type {name!r} is not supported")
    return _DTYPES[name.lower()]


@operation
def tract_core_cast(b: NnefBuilder, input: Value, to: str = "") -> Value:
    """A cast to a quantized type is left to graph.quant."""
    if b.result_is_quantized:
        return input
    require(to, "it needs a type, in `to` or in graph.quant")
    dtype = tract_dtype(to)
    if is_integer(dtype) and isinstance(input.producer, ops.Dequantize):
        raise NetkilnError("casting a quantized tensor to plain integers is not supported")
    if is_float(input.dtype) and is_integer(dtype) and dtype.itemsize < 4:
        input = b.clamp(b.cast(input, np.float32), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return b.cast(input, dtype)


_UNARY: dict[str, c.Unary] = {
    "recip": c.reciprocal,
    "square": c.square,
    "tract_core_erf": Builder.erf,
    "tract_core_hard_swish": c.hard_swish,
    "tract_core_is_nan": c.is_nan,
    "tract_core_round_even": Builder.round,
    "tract_core_silu": c.silu,
    "tract_transformers_silu": c.silu,
}


@handles_each(_UNARY)
def unary(function: c.Unary, b: NnefBuilder, x: Value) -> Value:
    return function(b, x)


_BINARY: dict[str, c.Binary] = {
    "tract_core_bitand": Builder.bitwise_and,
    "tract_core_bitor": Builder.bitwise_or,
    "tract_core_bitxor": Builder.bitwise_xor,
    "tract_core_xor": Builder.bitwise_xor,
}


@handles_each(_BINARY)
def binary(function: c.Binary, b: NnefBuilder, x: Value, y: Value) -> Value:
    return function(b, *b.operands(x, y))


@handles("tract_core_gelu_approx", "tract_transformers_gelu_approx")
def gelu_approx(b: NnefBuilder, input: Value, fast_impl: bool = False) -> Value:
    require(not fast_impl, "fast_impl is not supported")
    return c.gelu(b, input, tanh=True)


@operation
def tract_core_softmax(b: NnefBuilder, x: Value, axes: Ints, exp: str = "") -> Value:
    """`exp` picks an approximation, which the exact function stands in for."""
    return c.softmax(b, x, axes)


@operation
def tract_core_log_softmax(b: NnefBuilder, x: Value, axes: Ints) -> Value:
    return c.log_softmax(b, x, axes)


@operation
def tract_core_product_reduce(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return b.reduce("product", input, axes)


@handles("tract_core_rms_norm", "tract_transformers_rms_norm")
def rms_norm(b: NnefBuilder, input: Value, axis: int, eps: float = 1e-6) -> Value:
    x = b.cast(input, np.float32)
    return b.cast(x / c.root_mean_square(b, x, [axis], eps), input.dtype)


@operation
def tract_core_einsum(
    b: NnefBuilder, inputs: Sequence[Value], expr: str, acc: str, output: str = ""
) -> Value:
    """tract ignores `output`."""
    return c.einsum(b, expr, [b.cast(x, tract_dtype(acc)) for x in inputs])


@operation
def tract_transformers_sdpa(
    b: NnefBuilder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: float | None = None,
    datum_type: str = "f32",
    acc_datum_type: str = "f32",
    is_causal: bool = False,
) -> Value:
    """Heads of queries may share keys. Causal queries are the last positions of the keys."""
    require(q.rank == k.rank == v.rank in (3, 4), f"cannot attend with {q}, {k} and {v}")
    wide = tract_dtype(acc_datum_type)
    q, k, v = (b.cast(x, wide) for x in (q, k, v))
    if q.rank == 4 and q.shape[1] > k.shape[1] > 0:
        heads = np.arange(k.shape[1]).repeat(q.shape[1] // k.shape[1])
        k, v = b.gather(k, heads, 1), b.gather(v, heads, 1)
    if is_causal:
        require(mask is None, "a causal attention takes no mask")
        queries, keys = q.shape[-2], k.shape[-2]
        visible = b.iota(keys) <= b.unsqueeze(b.iota(queries), 1) + (keys - queries)
        mask = b.select(visible, b.constant(0, wide), -math.inf)
    elif mask is not None:
        require(is_float(mask.dtype) and mask.rank == q.rank, f"{mask} is no mask for {q}")
        mask = b.cast(mask, wide)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    return b.cast(c.attention(b, q, k, v, scale, mask), tract_dtype(datum_type))


Transformer = Literal[
    "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"
]


@operation
def tract_core_resize(
    b: NnefBuilder,
    input: Value,
    scales: Sequence[float] = (),
    sizes: Ints = (),
    coord_transformer: Transformer = "half_pixel",
    interpolator: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["floor", "round_prefer_ceil"] = "floor",
) -> Value:
    given = scales or sizes
    fits = len(scales) + len(sizes) == len(given) == input.rank and possibly(input.size > 0)
    require(
        fits and all(0 < n < math.inf for n in given),
        f"expected a scale or size per axis of {input}",
    )
    for axis, extent in enumerate(input.shape):
        if provably(given[axis] == (1 if scales else extent)):
            continue
        extent = int(extent)
        scale = np.float32(scales[axis]) if scales else np.float32(sizes[axis]) / np.float32(extent)
        size = int(extent * scale) if scales else sizes[axis]
        if scale == 1:
            continue
        places = _source_places(coord_transformer, scale, extent, size)
        if interpolator == "nearest":
            cells = np.floor(places + 0.5 * (nearest_mode != "floor"))
            input = b.gather(input, cells.clip(0, extent - 1), axis)
        else:
            input = c.interpolate(b, input, axis, places, cubic=interpolator == "cubic")
    return input


def _source_places(transformer: Transformer, scale: np.float32, extent: int, size: int) -> Array:
    """In float32, whose rounding decides which neighbour is nearest."""
    cells = c.counting(size, np.float32)
    match transformer:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return np.asarray(cells * (extent - 1) / (scale * extent - 1 or 1))
        case "tf_half_pixel_for_nn":
            return (cells + 0.5) / scale
        case "pytorch_half_pixel" if size == 1:
            return cells - 0.5
    return (cells + 0.5) / scale - 0.5
