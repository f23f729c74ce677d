"""Normalization."""

from collections.abc import Sequence

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Ints
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.registry import handles
from netkiln.support import Kind, Shape, require
from netkiln.support.dtypes import float_info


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


def refuse_training(is_training: bool) -> None:
    require(not is_training, "it is in training mode; call eval() before exporting the model")


@handles("_native_batch_norm_legit_no_training")
def native_batch_norm_for_inference(
    b: AtenBuilder,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    y = batch_norm(b, x, gain, bias, mean, variance, False, momentum, epsilon)
    return [y, *[b.constant([], x.dtype)] * 2]


@handles("_native_batch_norm_legit")
def native_batch_norm_without_history(
    b: Builder,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    require(x.rank >= 2, f"{x} has no channels")
    y, *statistics = _with_statistics(b, x, [0, *range(2, x.rank)], epsilon, x.shape[1:2])
    return [c.scale_and_shift(b, y, gain, bias, 1), *statistics]


@handles("_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm")
def native_batch_norm(
    b: AtenBuilder,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if mean is None or variance is None:
        return native_batch_norm_without_history(b, x, gain, bias, True, momentum, epsilon)
    refuse_training(is_training)
    results = native_batch_norm_for_inference(b, x, gain, bias, mean, variance, momentum, epsilon)
    return results + [mean, variance] * b.operator.endswith("functional")


def _with_statistics(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float, shape: Shape | None = None
) -> list[Value]:
    """`x` standardized, then its mean and the inverse of its deviation."""
    y, mean, deviation = c.standardize(b, x, axes, epsilon)
    return [y, *(b.reshape(each, shape or mean.shape) for each in (mean, 1 / deviation))]


@handles("native_group_norm")
def native_group_norm(
    b: Builder,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    epsilon: float,
) -> list[Value]:
    y = group_norm(b, x, groups, gain, bias, epsilon)
    grouped = b.reshape(x, (batch, groups, channels * pixels // groups))
    return [y, *_with_statistics(b, grouped, [2], epsilon, (batch, groups))[1:]]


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


def last_axes(x: Value, shape: Ints) -> range:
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
    return native_layer_norm(b, x, shape, gain, bias, epsilon)[0]


@handles("native_layer_norm")
def native_layer_norm(
    b: Builder, x: Value, shape: Ints, gain: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    y, *statistics = _with_statistics(b, x, last_axes(x, shape), epsilon)
    y = y if gain is None else y * gain
    return [y if bias is None else y + bias, *statistics]


@handles("rms_norm")
def rms_norm(
    b: Builder, x: Value, shape: Ints, gain: Value | None = None, epsilon: float | None = None
) -> Value:
    epsilon = (
        float(float_info(common_dtype(x, kinds=Kind.FLOAT)).eps) if epsilon is None else epsilon
    )
    y = x / c.root_mean_square(b, x, last_axes(x, shape), epsilon)
    return y if gain is None else y * gain


@handles("_weight_norm")
def weight_norm(b: Builder, direction: Value, length: Value, axis: int = 0) -> Value:
    others = [at for at in range(direction.rank) if at != axis]  # -1 leaves none out
    return direction * (length / c.l2_norm(b, direction, others))
