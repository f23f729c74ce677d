"""Reshaping, joining and slicing."""

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape, normalize_axis, settles_to_one
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import is_fixed, maximum, minimum, provably, require
from netkiln.support.limits import unrolled


@handles("Identity")
def identity(b: Builder, x: Value) -> Value:
    return x


@handles("Reshape")
def reshape(b: Builder, x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    """A size of 0 keeps the input's, unless it is allowed."""
    if not allowzero:
        are_kept = [provably(size == 0) for size in shape]
        require(not any(are_kept[x.rank :]), f"cannot reshape {x} to {shape}")
        for size, own in zip(shape, x.shape, strict=False):
            if not is_fixed(size):
                require(size >= minimum(own, 1), f"a size of 0 in {shape} would keep that of {x}")
        shape = [x.shape[axis] if are_kept[axis] else size for axis, size in enumerate(shape)]
    return b.reshape(x, shape)


@handles("Flatten")
def flatten(b: Builder, x: Value, *, axis: int) -> Value:
    require(abs(axis) <= x.rank, f"{x} has no axis {axis}")
    return c.as_matrix(b, x, axis)


@handles("Squeeze")
def squeeze(b: Builder, x: Value, axes: Ints | None = None) -> Value:
    return c.squeeze(
        b,
        x,
        axes or [axis for axis, size in enumerate(x.shape) if settles_to_one(size) or size == 1],
    )


@handles("Unsqueeze")
def unsqueeze(b: Builder, x: Value, axes: Ints) -> Value:
    return c.unsqueeze(b, x, axes)


@handles("Transpose")
def transpose(b: Builder, x: Value, *, perm: Ints | None = None) -> Value:
    return b.transpose(x, perm or reversed(range(x.rank)))


@handles("Expand")
def expand(b: Builder, x: Value, shape: Ints) -> Value:
    return b.broadcast(x, broadcast_shape(x.shape, tuple(shape)))


@handles("Tile")
def tile(b: Builder, x: Value, repeats: Ints) -> Value:
    return c.repeat(b, x, repeats)


@handles("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    return b.concat(parts, axis)


@handles("Split")
def split(
    b: OnnxBuilder, x: Value, split: Ints | None = None, *, axis: int, num_outputs: int = 0
) -> tuple[Value, ...]:
    """Without sizes, only the last pieces may be shorter."""
    extent, count = x.shape[normalize_axis(axis, x.rank)], num_outputs or b.result_count
    each = -(-extent // count)
    sizes = split or [minimum(each, maximum(extent - at * each, 0)) for at in unrolled(count)]
    return tuple(c.split(b, x, axis, sizes))


@handles("Slice")
def slice_(
    b: Builder,
    x: Value,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Value:
    columns = axes or range(len(starts)), starts, ends, steps or [1] * len(starts)
    require(len(set(map(len, columns))) == 1, "its starts, ends, axes and steps differ in number")
    for axis, start, end, step in zip(*columns, strict=True):
        require(step, "a step cannot be zero")
        extent = x.shape[normalize_axis(axis, x.rank)]
        first = maximum(start, -extent) if step < 0 else start
        x = b.take(x, axis, Span.sliced(extent, first, end, step))
    return x


@handles("DepthToSpace", "SpaceToDepth")
def blocks(b: OnnxBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"unknown mode {mode!r}")
    function = c.depth_to_space if b.operator == "DepthToSpace" else c.space_to_depth
    return function(b, x, blocksize, channels_first=mode == "CRD")


@handles("Trilu")
def triangle(b: Builder, x: Value, k: int = 0, *, upper: int) -> Value:
    return c.triangle(b, x, k, upper=bool(upper))
