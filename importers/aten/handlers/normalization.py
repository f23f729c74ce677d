"""Normalization."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.registry import handles
from netkiln.support import Kind, require


@handles("batch_norm instance_norm")
def batch_norm(
    b: AtenBuilder,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    uses_input_statistics: bool,
    momentum: float,
    epsilon: float,
    cudnn_enabled: bool = False,
) -> Value:
    require(x.rank >= 2, f"{x} has no channels")
    if uses_input_statistics or mean is None or variance is None:
        axes = [0] * (b.operator == "batch_norm") + list(range(2, x.rank))
        return c.scale_and_shift(b, c.standardize(b, x, axes, epsilon)[0], gain, bias, 1)
    gain = b.constant(1, x.dtype) if gain is None else gain
    bias = b.constant(0, x.dtype) if bias is None else bias
    return c.batch_norm(b, x, [gain, bias, mean, variance], epsilon, 1)


@handles("group_norm")
def group_norm(
    b: Builder,
    x: Value,
    groups: int,
    gain: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Value:
    return c.scale_and_shift(b, c.group_norm(b, x, groups, epsilon), gain, bias, 1)


def _last_axes(x: Value, shape: Ints) -> range:
    require(shape and list(x.shape[-len(shape) :]) == shape, f"{x} does not end in {shape}")
    return range(x.rank - len(shape), x.rank)


@handles("layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    shape: Ints,
    gain: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Value:
    y = c.standardize(b, x, _last_axes(x, shape), epsilon)[0]
    y = y if gain is None else y * gain
    return y if bias is None else y + bias


@handles("rms_norm")
def rms_norm(
    b: Builder, x: Value, shape: Ints, gain: Value | None = None, epsilon: float | None = None
) -> Value:
    epsilon = float(np.finfo(common_dtype(x, kinds=Kind.FLOAT)).eps) if epsilon is None else epsilon
    y = x / c.root_mean_square(b, x, _last_axes(x, shape), epsilon)
    return y if gain is None else y * gain


@handles("_weight_norm")
def weight_norm(b: Builder, direction: Value, length: Value, axis: int = 0) -> Value:
    others = [at for at in range(direction.rank) if at != axis]  # -1 leaves none out
    return direction * (length / c.l2_norm(b, direction, others))
