"""Scaling images up and down by whole factors."""

from typing import Literal, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.pooling import pool
from netkiln.importers.nnef.registry import operation
from netkiln.importers.nnef.windows import Border, Sliding, extended
from netkiln.support import is_fixed, require, require_all

Method: TypeAlias = Literal["symmetric", "asymmetric", "aligned"]


def _spatial_factors(x: Value, factor: Ints, *, dividing: bool = False) -> list[tuple[int, int]]:
    fits = len(factor) == x.rank - 2 and min(factor, default=1) > 0
    require(fits, f"expected a positive factor for each spatial axis of {x}")
    factors = list(enumerate(factor, 2))
    divides = (x.shape[axis] % times == 0 for axis, times in factors if dividing)
    require_all(divides, f"the factors {factor} do not divide {x}")
    return factors


@operation
def nearest_downsample(b: NnefBuilder, input: Value, factor: Ints) -> Value:
    for axis, times in _spatial_factors(input, factor, dividing=True):
        input = b.slice(input, axis, 0, input.shape[axis], times)
    return input


@operation
def area_downsample(b: NnefBuilder, input: Value, factor: Ints) -> Value:
    _spatial_factors(input, factor, dividing=True)
    return pool("mean", b, input, [1, 1, *factor], Sliding(stride=[1, 1, *factor]))


@operation
def nearest_upsample(b: NnefBuilder, input: Value, factor: Ints) -> Value:
    for axis, times in _spatial_factors(input, factor):
        input = b.gather(input, b.cast(b.iota(input.shape[axis] * times), np.int32) / times, axis)
    return input


@operation
def multilinear_upsample(
    b: NnefBuilder,
    input: Value,
    factor: Ints,
    method: Method = "symmetric",
    border: Border = "replicate",
) -> Value:
    for axis, times in _spatial_factors(input, factor):
        if times == 1:
            continue
        extent = input.shape[axis]
        cells = b.cast(b.iota(extent * times), np.float64 if is_fixed(extent) else np.float32)
        places = {
            "symmetric": (cells + 0.5) / times - 0.5,
            "asymmetric": cells / times,
            "aligned": cells * (extent - 1) / (extent * times - 1),
        }[method]
        if border != "replicate":
            input, places = extended(b, input, axis, 1, 1, border), places + 1
        input = c.interpolate(b, input, axis, places)
    return input
