"""Reshaping, joining and slicing."""

from collections.abc import Sequence

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape, is_one, normalize_axis, settles_to_one
from netkiln.dialect.size_folding import known_elements
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import integers, measured, measured_shape
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.data import Datum
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import is_fixed, is_integer, maximum, minimum, provably, require
from netkiln.support.limits import MOST_AXES, MOST_EXTENT, check_limit, unrolled
from netkiln.support.sizes import measured_in


@handles("Identity")
def identity(b: Builder, x: Datum) -> Datum:
    return x


@handles("Reshape")
def reshape(b: Builder, x: Value, shape: Value | Ints, *, allowzero: int = 0) -> Value:
    """A size of 0 keeps the input's, unless it is allowed."""
    if isinstance(shape, Value):
        if _depends_on_values(shape):
            return b.reshape(x, measured_shape(b, x, shape, keeps_zeros=not allowzero))
        shape = b.known_sizes(shape)
    if not allowzero:
        are_kept = [provably(size == 0) for size in shape]
        require(not any(are_kept[x.rank :]), f"cannot reshape {x} to {shape}")
        for size, own in zip(shape, x.shape, strict=False):
            if not is_fixed(size):
                require(size >= minimum(own, 1), f"a size of 0 in {shape} would keep that of {x}")
        shape = [x.shape[axis] if are_kept[axis] else size for axis, size in enumerate(shape)]
    return b.reshape(x, shape)


def _depends_on_values(numbers: Value) -> bool:
    require(is_integer(numbers.dtype) and numbers.rank <= 1, f"expected integers, not {numbers}")
    check_limit(int(numbers.size), MOST_AXES, "sizes")
    return None in known_elements(numbers)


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
def expand(b: Builder, x: Value, shape: Value) -> Value:
    sizes = integers(b, shape, signed=False)
    for at, own in zip(reversed(range(len(sizes))), reversed(x.shape), strict=False):
        if measured_in(size := sizes[at]) and not is_one(own) and not provably(size == own):
            require((size - 1) * (size - own) == 0, f"cannot expand {x} to {sizes}")
            sizes[at] = own
    return b.broadcast(x, broadcast_shape(x.shape, tuple(sizes)))


@handles("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return c.repeat(b, x, integers(b, repeats, signed=False))


@handles("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    return b.concat(parts, axis)


@handles("Split")
def split(
    b: OnnxBuilder, x: Value, split: Value | Ints | None = None, *, axis: int, num_outputs: int = 0
) -> tuple[Value, ...]:
    """Without sizes, only the last pieces may be shorter."""
    extent, count = x.shape[normalize_axis(axis, x.rank)], num_outputs or b.result_count
    each = -(-extent // count)
    given = integers(b, split, signed=False) if isinstance(split, Value) else split
    sizes = given or [minimum(each, maximum(extent - at * each, 0)) for at in unrolled(count)]
    return tuple(c.split(b, x, axis, sizes))


@handles("Slice")
def slice_(
    b: Builder,
    x: Value,
    starts: Value | Ints,
    ends: Value | Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Value:
    firsts, lasts = (_each(b, bounds) for bounds in (starts, ends))
    columns = axes or range(len(firsts)), firsts, lasts, steps or [1] * len(firsts)
    require(len(set(map(len, columns))) == 1, "its starts, ends, axes and steps differ in number")
    for axis, start, end, step in zip(*columns, strict=True):
        require(int(step), "a step cannot be zero")
        extent = x.shape[normalize_axis(axis, x.rank)]
        if isinstance(start, Value) or isinstance(end, Value):
            x = _measured_slice(b, x, axis, start, end, step)
        else:
            first = maximum(start, -extent) if step < 0 else start
            x = b.take(x, axis, Span.sliced(extent, first, end, step))
    return x


def _each(b: Builder, numbers: Value | Ints) -> Sequence[Value | int]:
    """As sizes, but for those that depend on values."""
    if not isinstance(numbers, Value):
        return numbers
    if not _depends_on_values(numbers):
        return b.known_sizes(numbers)
    wide = b.cast(b.reshape(numbers, [numbers.size]), np.int64)
    return [c.pick(b, wide, 0, at) if n is None else n for at, n in enumerate(known_elements(wide))]


def _measured_slice(
    b: Builder, x: Value, axis: int, start: Value | int, end: Value | int, step: int
) -> Value:
    """Only the length is measured. A look-up takes the cells, wherever they begin."""
    extent, is_backward = x.shape[axis], step < 0

    def clamped(bound: Value | int, low: int) -> Value:
        at = bound if isinstance(bound, Value) else b.constant(bound, np.int64)
        return b.minimum(b.maximum(b.select(at < 0, at + extent, at), low), extent - is_backward)

    first, last = clamped(start, 0), clamped(end, -is_backward)
    stride = min(abs(step), MOST_EXTENT)
    length = measured(
        b, ((first - last if is_backward else last - first) + stride - 1) / stride, extent
    )
    if step == 1 and not isinstance(start, Value) and provably(start == 0):
        return b.slice(x, axis, 0, length)
    return b.gather(x, b.iota(length) * (-stride if is_backward else stride) + first, axis)


@handles("DepthToSpace", "SpaceToDepth")
def blocks(b: OnnxBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"unknown mode {mode!r}")
    function = c.depth_to_space if b.operator == "DepthToSpace" else c.space_to_depth
    return function(b, x, blocksize, channels_first=mode == "CRD")


@handles("Trilu")
def triangle(b: Builder, x: Value, k: int = 0, *, upper: int) -> Value:
    return c.triangle(b, x, k, upper=bool(upper))
