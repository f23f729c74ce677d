"""Putting elements in their places."""

import math

import numpy as np

from netkiln.dialect import Builder, Value, Window
from netkiln.dialect.ops.checks import common_shape, normalize_axis, with_size
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import integers
from netkiln.importers.onnx.handlers.convolution import window_over
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import DType, require


@handles("EyeLike", widens_halves=False)
def eye(b: Builder, x: Value, *, k: int, dtype: DType | None = None) -> Value:
    require(x.rank == 2, f"expected a matrix, not {x}")
    return c.identity(b, x.shape[0], x.shape[1], x.dtype if dtype is None else dtype, k)


@handles("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """The indices count through the whole result."""
    axes = zip(
        window_over(x, kernel_shape, pads=pads, strides=strides).axes, x.shape[2:], strict=True
    )
    image = ((n - 1) * axis.stride + axis.span - axis.before - axis.after for axis, n in axes)
    shape = tuple(output_shape or (*x.shape[:2], *image))
    common_shape(indices.shape, x.shape, f"{indices} and {x} differ in shape")
    zeros = b.full((math.prod(shape),), 0, x.dtype)
    places = c.checked_indices(b, b.reshape(indices, [x.size]), zeros.size, wrap=False)
    return b.reshape(b.scatter(zeros, places, b.reshape(x, [x.size]), "replace"), shape)


@handles("Col2Im")
def columns_to_image(
    b: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    image, block = (integers(b, shape, signed=False) for shape in (image_shape, block_shape))
    rank, padding = len(block), tuple(pads or ())
    window = Window(
        tuple(block), tuple(strides or ()), tuple(dilations or ()), padding[:rank], padding[rank:]
    )
    return c.columns_to_image(b, x, window, tuple(image))


@handles("TensorScatter", widens_halves=False)
def write_cache(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    """Each sequence of the batch has its own start along the axis."""
    require(mode in ("linear", "circular"), f"unknown mode {mode!r}")
    require(axis := normalize_axis(axis, cache.rank), "it cannot write along the batch")
    problem = f"cannot write {update} into {cache}"
    common_shape(with_size(update.shape, axis), with_size(cache.shape, axis), problem)
    cells = c.positions(b, update, axis)
    if starts is not None:
        cells += b.along(b.cast(starts, np.int64), 0, update.rank)
    cells = c.floor_mod(b, cells, cache.shape[axis]) if mode == "circular" else cells
    cells = b.reshape(cells, cells.shape[: axis + 1])
    cells = c.checked_indices(
        b, b.broadcast(cells, update.shape[: axis + 1]), cache.shape[axis], wrap=False
    )
    places = c.flat_positions(b, cells, axis, cache.shape[: axis + 1])
    rows, updates = (c.as_matrix(b, x, axis + 1) for x in (cache, update))
    return b.reshape(
        b.scatter(rows, b.reshape(places, [places.size]), updates, "replace"), cache.shape
    )


@handles("ReverseSequence", widens_halves=False)
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    """What follows a sequence's length stays where it is."""
    require(x.rank > 1 and {batch_axis, time_axis} == {0, 1}, "its two axes must be the first two")
    sequences = b.move_axis(x, batch_axis, 0)
    count, longest = sequences.shape[:2]
    common_shape(lengths.shape, [count], f"{lengths} are not the lengths of {x}")
    ends = b.unsqueeze(b.cast(lengths, np.int64), 1)
    ends = b.check(ends, (ends >= 0) & (ends <= longest), f"a length is not from 0 to {longest}")
    steps = b.iota(longest)
    sources = b.select(steps < ends, ends - 1 - steps, steps)
    return b.move_axis(c.gather_batched(b, sequences, sources, 1), 0, batch_axis)
