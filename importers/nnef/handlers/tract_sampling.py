"""tract's sampling of images."""

import functools

from netkiln.dialect import Value
from netkiln.importers.compositions import sampling
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles


@handles("tract_core_grid_sample", "tract_onnx_grid_sample")
def grid_sample(
    b: NnefBuilder,
    input: Value,
    grid: Value,
    mode: sampling.ModeName = "bilinear",
    padding_mode: sampling.Padding = "zeros",
    align_corners: bool = False,
) -> Value:
    """A point beyond the border moves to the nearest center, which only a cubic kernel notices."""
    sampler = sampling.Sampler(b, sampling.INTERPOLATIONS[mode], padding_mode, align_corners)
    places = sampler.places(input, grid)
    if (sampler.interpolation, padding_mode) == ("cubic", "border"):
        margin, pairs = 0 if align_corners else 0.5, list(zip(places, input.shape[2:], strict=True))
        beyond = ((p < -margin) | (p - margin > extent - 1) for p, extent in pairs)
        is_outside = functools.reduce(b.bitwise_or, beyond)
        places = [b.select(is_outside, b.minimum(b.maximum(p, 0), n - 1), p) for p, n in pairs]
    return sampler.read(input, places)
