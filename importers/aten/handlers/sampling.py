"""Sampling images at given points."""

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.registry import handles
from netkiln.importers.compositions import sampling
from netkiln.support import require

_INTERPOLATIONS: tuple[sampling.Interpolation, ...] = "linear", "nearest", "cubic"
_PADDINGS: tuple[sampling.Padding, ...] = "zeros", "border", "reflection"


@handles("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    b: Builder, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool
) -> Value:
    """A point is reflected before it is rounded, which decides ties."""
    require(mode in range(3) and padding in range(3), f"unknown modes {mode} and {padding}")
    common_dtype(x, grid)
    sampler = sampling.Sampler(b, _INTERPOLATIONS[mode], _PADDINGS[padding], aligns_corners)
    places = sampler.places(x, grid)
    if (sampler.interpolation, sampler.padding) == ("nearest", "reflection"):
        places = list(map(sampler.reflected, places, x.shape[2:]))
    return sampler.read(x, places)


@handles("affine_grid_generator")
def affine_grid(b: Builder, matrices: Value, shape: Ints, aligns_corners: bool) -> Value:
    return sampling.affine_grid(b, matrices, shape, aligns_corners)
