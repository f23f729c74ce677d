"""Convolutions, products and group norms, as ONNX Runtime's optimizers fuse them."""

from collections.abc import Sequence
from typing import Any

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.onnx.handlers import convolution, products
from netkiln.importers.onnx.handlers.activations import named_activation
from netkiln.importers.onnx.registry import handles
from netkiln.support import require


def _activated(b: Builder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    if not name:
        return x
    function, defaults = named_activation(name)
    require(len(parameters) >= len(defaults), f"{name} needs {len(defaults)} parameter(s)")
    return function(b, x, *parameters[: len(defaults)])


@handles("com.microsoft.FusedConv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = convolution.conv(b, x, weight, bias, **attributes)
    return _activated(b, y if residual is None else y + residual, activation, activation_params)


@handles("com.microsoft.NhwcConv")
def channels_last_conv(
    b: Builder, x: Value, weight: Value, bias: Value | None = None, **attributes: Any
) -> Value:
    x, weight = b.move_axis(x, -1, 1), b.move_axis(weight, -1, 1)
    return b.move_axis(convolution.conv(b, x, weight, bias, **attributes), 1, -1)


@handles("com.microsoft.FusedGemm")
def gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = products.gemm(b, lhs, rhs, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = activation_alpha, activation_beta, activation_gamma
    return _activated(b, y, activation, [number for number in given if number is not None])


@handles("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def matmul(
    b: Builder,
    lhs: Value,
    rhs: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    """A transposed batch lies between the rows and the columns."""
    lhs = b.move_axis(lhs, 0, -2) if transBatchA else lhs
    rhs = b.move_axis(rhs, 0, -2) if transBatchB else rhs
    return products.gemm(b, lhs, rhs, alpha=alpha, beta=0, transA=transA, transB=transB)


@handles("com.microsoft.GroupNorm")
def group_norm(
    b: Builder,
    x: Value,
    gain: Value,
    shift: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Value:
    """The activation is a SiLU, or none."""
    channels = -1 if channels_last else 1
    y = c.group_norm(b, b.move_axis(x, channels, 1), groups, epsilon)
    y = c.scale_and_shift(b, y, gain, shift, 1)
    return b.move_axis(c.silu(b, y) if activation else y, 1, channels)


@handles("com.microsoft.SkipGroupNorm")
def skip_group_norm(
    b: Builder,
    x: Value,
    gain: Value,
    shift: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> tuple[Value, Value]:
    """What is added may be a vector of channels for each image."""
    require(channels_last, "its channels must come last, as in ONNX Runtime")
    sums = c.with_bias(b, x, bias, -1) + (c.unsqueeze(b, skip, [1, 2]) if skip.rank == 2 else skip)
    y = group_norm(b, sums, gain, shift, groups=groups, activation=activation, epsilon=epsilon)
    return y, sums
