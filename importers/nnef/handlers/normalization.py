"""Normalizations."""

from netkiln.dialect import Value
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.handlers.pooling import pool
from netkiln.importers.nnef.registry import operation


@operation
def batch_normalization(
    b: NnefBuilder,
    input: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    epsilon: float,
) -> Value:
    x, mean, variance, offset, scale = b.operands(input, mean, variance, offset, scale)
    factor = scale / b.sqrt(variance + epsilon)
    if mean.constant is None:
        return (x - mean) * factor + offset
    return x * factor + (offset - mean * factor)  # the form that folds into a convolution


@operation
def local_response_normalization(
    b: NnefBuilder, input: Value, size: Ints, alpha: float = 1, beta: float = 0.5, bias: float = 1
) -> Value:
    energy = bias + alpha * pool("mean", b, input * input, size)
    return input / c.power(b, energy, b.constant(beta, input.dtype))


@operation
def local_mean_normalization(b: NnefBuilder, input: Value, size: Ints) -> Value:
    return input - pool("mean", b, input, size)


@operation
def local_variance_normalization(
    b: NnefBuilder, input: Value, size: Ints, bias: float = 0, epsilon: float = 0
) -> Value:
    return input / b.maximum(b.sqrt(pool("mean", b, input * input, size)) + bias, epsilon)


@operation
def local_contrast_normalization(
    b: NnefBuilder, input: Value, size: Ints, bias: float = 0, epsilon: float = 0
) -> Value:
    centered = local_mean_normalization(b, input, size)
    return local_variance_normalization(b, centered, size, bias, epsilon)


@operation
def l1_normalization(
    b: NnefBuilder, input: Value, axes: Ints, bias: float = 0, epsilon: float = 0
) -> Value:
    return input / b.maximum(c.l1_norm(b, input, axes) + bias, epsilon)


@operation
def l2_normalization(
    b: NnefBuilder, input: Value, axes: Ints, bias: float = 0, epsilon: float = 0
) -> Value:
    return input / b.maximum(c.l2_norm(b, input, axes) + bias, epsilon)
