"""The private operators of Glow's shape inference table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape, normalize_axis, with_size
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.handlers import embeddings, joining, views
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.support import DType, NetkilnError, TensorSpec, require
from netkiln.support.limits import MOST_AXES, check_limit


def _broadcast_except(b: Builder, parts: Sequence[Value], axis: int | None) -> list[Value]:
    require(len({part.rank for part in parts}) == 1, "expected tensors of one rank")
    if axis is None:
        return [b.broadcast(part, broadcast_shape(*(p.shape for p in parts))) for part in parts]
    axis = normalize_axis(axis, parts[0].rank)
    shape = broadcast_shape(*(with_size(part.shape, axis, 1) for part in parts))
    return [b.broadcast(part, with_size(shape, axis, part.shape[axis])) for part in parts]


@handles("glow::fused_stack glow::fused_broadcast_stack")
def stack(b: ScriptBuilder, *parts: Value) -> Value:
    whole = _broadcast_except(b, parts, None) if "broadcast" in b.operator else list(parts)
    return joining.stack(b, whole, b.attribute("dim", "int"))


@handles("glow::fused_broadcast_cat")
def concat(b: ScriptBuilder, *parts: Value) -> Value:
    axis = b.attribute("dim", "int")
    return joining.concat(b, _broadcast_except(b, parts, axis), axis)


@handles("glow::fused_broadcast_stack_rc glow::fused_broadcast_cat_rc", shape_only=True)
def join_requests(b: ScriptBuilder, first: Value, *others: Value) -> Value:
    """The last operand has an index for each row of the result."""
    *parts, batch = [first, *others]
    fits = parts and batch.rank == 1 and all(part.rank for part in parts)
    require(fits, "expected rows and their indices")
    if "cat" in b.operator and batch.size <= 1:
        return concat(b, *parts)
    rows = (b.placeholder(TensorSpec((batch.size, *x.shape[1:]), x.dtype)) for x in parts)
    return (concat if "cat" in b.operator else stack)(b, *rows)


@handles("glow::fused_split fb::equally_split")
def split(b: Builder, x: Tensor, count: int, axis: int) -> list[Tensor]:
    extent = x.shape[normalize_axis(axis, x.rank)]
    require(count > 0 and extent % count == 0, f"cannot cut axis {axis} of {x} into {count} pieces")
    return views.chunk(b, x, count, axis)


@handles("fb::lengths_to_offsets fb::to_lengths_to_offsets")
def lengths_to_offsets(
    b: Builder, lengths: Value, is_closed: bool, dtype: DType | None = None
) -> Value:
    require(lengths.rank == 1, f"expected a vector of lengths, not {lengths}")
    ends = b.cumsum(lengths if dtype is None else b.cast(lengths, dtype))
    return b.slice(b.pad_axis(ends, 0, 1, 0), 0, 0, lengths.size + is_closed)


@handles("fb::fast_gather")
def gather(b: Builder, table: Tensor, indices: Value) -> Value:
    return embeddings.embedding(b, table, indices)


@handles("fb::unsqueeze_n_times")
def unsqueeze_n_times(b: Builder, x: Tensor, count: int) -> Tensor:
    check_limit(x.rank + count, MOST_AXES, "axes of a tensor")
    return x.reshaped(x.shape + (1,) * count)


@handles("fb::expand_dims")
def expand_dims(b: Builder, x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(set(axes)):
        x = views.unsqueeze(b, x, axis)
    return x


@handles("fb::scale_gradient")
def scale_gradient(b: Builder, x: Tensor, scale: Any) -> Tensor:
    return x


@handles("fb::simple_embedding_bag_sum")
def embedding_bag_sum(
    b: Builder,
    table: Tensor,
    indices: Value,
    offsets: Value | None,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Value | None = None,
    is_closed: bool = True,
) -> Value:
    offsets = None if indices.rank == 2 else offsets
    return embeddings.embedding_bag(
        b, table, indices, offsets, weights=weights, is_closed=is_closed
    )[0]


def _bags(b: Builder, offsets: Tensor, width: Any) -> Value:
    """Glow always assumes a closing offset."""
    require(offsets.rank == 1 and type(width) is int, "expected offsets and a table's width")
    return b.placeholder(TensorSpec((offsets.shape[0] - 1, width)))


_ROWWISE = "", "_byte_rowwise_offsets", "_4bit_rowwise_offsets"


@handles(" ".join(f"fb::glow_embedding_bag{kind}" for kind in _ROWWISE), shape_only=True)
def named_bag(
    b: Builder, indices: Tensor, offsets: Tensor, name: Any, rows: Any, width: int, *_: Any
) -> Value:
    return _bags(b, offsets, width)


@handles(" ".join(f"fb::xl_embedding_bag{kind}" for kind in _ROWWISE), shape_only=True)
def large_bag(b: ScriptBuilder, name: Any, indices: Tensor, offsets: Tensor, *rest: Any) -> Value:
    return _bags(b, offsets, next(iter(rest[6 + ("rowwise" in b.operator) :]), None))


@handles("fb::lengths_range fb::lengths_range_w_truncation_size", shape_only=True)
def lengths_range(
    b: ScriptBuilder, lengths: Value, shape: Any = None, most: int | None = None
) -> Value:
    """The result's length is only a bound."""
    most = b.max_feature_length if most is None else most
    if most is None:
        raise NetkilnError("give max_feature_length= (--max-feature-length) to bound its length")
    return b.placeholder(TensorSpec([math.prod(lengths.shape[:1]) * most], lengths.dtype))


@handles("fb::compressed_indices_remap fb::xl_compressed_indices_remap", shape_only=True)
def remap(
    b: Builder, indices: Tensor, mapping: Any, offsets: Tensor, weights: Tensor, *_: Any
) -> list[Value]:
    return [b.placeholder(x.spec) for x in (indices, offsets, weights)]


@handles("fb::index_hash fb::bucketize fb::sigrid_hash_precompute", shape_only=True)
def hashed(b: ScriptBuilder, x: Tensor, *rest: Any) -> Value:
    is_narrow = b.operator == "fb::bucketize" or ("sigrid" in b.operator and rest[3:4] == (True,))
    return b.placeholder(TensorSpec(x.shape, np.int32 if is_narrow else x.spec.dtype))
