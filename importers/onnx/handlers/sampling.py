"""Sampling images at given points."""

from typing import Any

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions import sampling
from netkiln.importers.onnx.handlers.convolution import conv, geometry
from netkiln.importers.onnx.registry import Ints, handles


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


@handles("DeformConv")
def deformable_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    offset_group: int,
    **attributes: Any,
) -> Value:
    fields = geometry(x, weight, **attributes)
    taps = sampling.displaced_taps(b, x, fields["window"], offsets, mask, offset_group)
    pointwise = b.reshape(weight, (weight.shape[0], -1, *[1] * (x.rank - 2)))
    return conv(b, taps, pointwise, bias, group=fields["groups"])
