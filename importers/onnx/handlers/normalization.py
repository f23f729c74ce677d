"""Normalization."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import require
from netkiln.support.dtypes import promote_types


@handles("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Value,
    gain: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    require(not training_mode, "it is in training mode; export the model in eval mode")
    statistics = [b.cast(vector, x.dtype) for vector in (gain, bias, mean, variance)]
    if spatial or gain.rank == 1:
        return c.batch_norm(b, x, statistics, epsilon, min(x.rank - 1, 1))
    require(all(s.shape == x.shape[1:] for s in statistics), f"the statistics do not fit {x}")
    return b.reshape(c.batch_norm(b, c.as_matrix(b, x, 1), statistics, epsilon, 1), x.shape)


@handles("InstanceNormalization")
def instance_norm(b: Builder, x: Value, gain: Value, bias: Value, *, epsilon: float) -> Value:
    require(x.rank > 2, f"{x} has no spatial axes")
    return c.scale_and_shift(b, c.standardize(b, x, range(2, x.rank), epsilon)[0], gain, bias, 1)


@handles("GroupNormalization")
def group_norm(
    b: OnnxBuilder, x: Value, gain: Value, bias: Value, *, epsilon: float, num_groups: int
) -> Value:
    """Before opset 21, a gain and a bias serve a whole group."""
    y = c.group_norm(b, x, num_groups, epsilon)
    if b.opset < 21 and gain.shape == bias.shape == (num_groups,):
        groups = np.arange(num_groups).repeat(x.shape[1] // num_groups)
        gain, bias = b.gather(gain, groups), b.gather(bias, groups)
    return c.scale_and_shift(b, y, gain, bias, 1)


@handles("LayerNormalization", widens_halves=False)
def layer_norm(
    b: Builder, x: Value, gain: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> tuple[Value, Value, Value]:
    """The statistics are float32, whatever the input is."""
    wide, axes = promote_types(x.dtype, np.float32), range(normalize_axis(axis, x.rank), x.rank)
    y, center, deviation = c.standardize(b, b.cast(x, wide), axes, epsilon)
    y = y * b.cast(gain, wide)
    y = y if bias is None else y + b.cast(bias, wide)
    return b.cast(y, x.dtype), b.cast(center, np.float32), b.cast(1 / deviation, np.float32)


@handles("MeanVarianceNormalization")
def mean_variance_norm(b: Builder, x: Value, *, axes: Ints, epsilon: float = 1e-9) -> Value:
    """The standard's function body takes a difference of squares, which a large mean cancels."""
    axes = axes or list(range(x.rank))
    offsets, _ = c.centered(b, x, axes)
    return offsets / (c.root_mean_square(b, offsets, axes, 0) + epsilon)


@handles("ImageScaler")
def image_scaler(b: Builder, x: Value, *, scale: float, bias: list[float] | None = None) -> Value:
    require(x.rank == 4, f"expected images, not {x}")
    return c.with_bias(b, x * scale, None if bias is None else b.constant(bias, x.dtype))


@handles("LRN")
def local_response_norm(
    b: Builder, x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Value:
    require(x.rank > 1 and size > 0, f"cannot sum {size} channels of {x}")
    energy = bias + alpha / size * c.neighbourhood_sum(b, x * x, size, 1)
    return x / c.power(b, energy, b.constant(beta, x.dtype))


@handles("LpNormalization")
def lp_norm(b: Builder, x: Value, *, axis: int, p: int) -> Value:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = (c.l1_norm if p == 1 else c.l2_norm)(b, x, [axis])
    return b.select(b.equal(norm, 0), 0, x / norm)
