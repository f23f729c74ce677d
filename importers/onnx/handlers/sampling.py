"""Sampling images at given points, and reversing sequences."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers import compositions as c
from netkiln.importers.compositions import sampling
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import require


@handles("GridSample", "com.microsoft.GridSample")
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    mode: sampling.ModeName = "linear",
    padding_mode: sampling.Padding = "zeros",
    align_corners: int = 0,
) -> Value:
    interpolation = sampling.INTERPOLATIONS[mode]
    return sampling.Sampler(b, interpolation, padding_mode, bool(align_corners)).sample(x, grid)


@handles("AffineGrid")
def affine_grid(b: Builder, matrices: Value, shape: Ints, *, align_corners: int) -> Value:
    return sampling.affine_grid(b, matrices, shape, bool(align_corners), lone=bool(align_corners))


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
