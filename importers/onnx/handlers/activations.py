"""Activation functions."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.registry import handles, handles_each
from netkiln.support import require

Parametric: TypeAlias = tuple[Callable[..., Value], tuple[float, ...]]

_PLAIN = {"Sigmoid": c.sigmoid, "Softplus": c.softplus, "HardSwish": c.hard_swish, "Mish": c.mish}
# Those that a recurrent or a fused layer names, each with the defaults of its parameters.
_NAMED: dict[str, Parametric] = {
    "relu": (c.relu, ()),
    "tanh": (Builder.tanh, ()),
    "sigmoid": (c.sigmoid, ()),
    "softplus": (c.softplus, ()),
    "softsign": (c.softsign, ()),
    "leakyrelu": (c.leaky_relu, (0.01,)),
    "elu": (c.elu, (1,)),
    "thresholdedrelu": (lambda b, x, alpha: b.select(x > alpha, x, 0), (1,)),
    "affine": (lambda b, x, alpha, beta: alpha * x + beta, (1, 0)),
    "scaledtanh": (lambda b, x, alpha, beta: alpha * b.tanh(beta * x), (1, 1)),
    "hardsigmoid": (c.hard_sigmoid, (0.2, 0.5)),
    "hardswish": (c.hard_swish, ()),
    "selu": (c.selu, (c.SELU_ALPHA, c.SELU_SCALE)),
    "parametricsoftplus": (lambda b, x, alpha, beta: alpha * c.softplus(b, beta * x), (1, 1)),
    "clip": (Builder.clamp, (-math.inf, math.inf)),
}


def named_activation(name: str) -> Parametric:
    require(name.lower() in _NAMED, f"unknown activation {name!r}")
    return _NAMED[name.lower()]


@handles("Relu")
def relu(b: Builder, x: Value) -> Value:
    return c.relu(b, x)


@handles_each(_PLAIN)
def plain(function: c.Unary, b: Builder, x: Value) -> Value:
    return function(b, x)


@handles("LeakyRelu", "PRelu")
def leaky_relu(b: Builder, x: Value, alpha: Value | float) -> Value:
    return c.leaky_relu(b, x, alpha)


@handles("Elu", "Selu")
def elu(b: Builder, x: Value, *, alpha: float, gamma: float | None = None) -> Value:
    return c.elu(b, x, alpha) if gamma is None else c.selu(b, x, alpha, gamma)


@handles("Celu")
def celu(b: Builder, x: Value, *, alpha: float) -> Value:
    """The standard's function body would make a vector of a scalar."""
    return c.celu(b, x, alpha)


@handles("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return c.hard_sigmoid(b, x, alpha, beta)


@handles("Affine", "ScaledTanh", "ParametricSoftplus")
def parametric(b: OnnxBuilder, x: Value, *, alpha: float, beta: float) -> Value:
    return named_activation(b.operator)[0](b, x, alpha, beta)


@handles("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str) -> Value:
    require(approximate in ("none", "tanh"), f"unknown approximation {approximate!r}")
    return c.gelu(b, x, tanh=approximate == "tanh")


@handles("Softmax", "LogSoftmax")
def softmax(b: OnnxBuilder, x: Value, *, axis: int) -> Value:
    function = c.softmax if b.operator == "Softmax" else c.log_softmax
    return function(b, x, softmax_axes(x, axis, b.opset))


def softmax_axes(x: Value, axis: int, opset: int) -> Sequence[int]:
    return [axis] if opset >= 13 else range(normalize_axis(axis, x.rank), x.rank)


@handles("Hardmax")
def hardmax(b: OnnxBuilder, x: Value, *, axis: int) -> Value:
    axes = [normalize_axis(at, x.rank) for at in softmax_axes(x, axis, b.opset)]
    shape = [size if at in axes else 1 for at, size in enumerate(x.shape)]
    places = b.reshape(b.iota(math.prod(shape)), shape)
    return b.cast(b.equal(places, c.extreme_position(b, x, axes, largest=True)), x.dtype)


@handles("Dropout")
def dropout(
    b: OnnxBuilder, x: Value, ratio: Value | float = 0.5, is_training: Value | None = None
) -> tuple[Value, Value]:
    if is_training is not None:
        drops = b.cast(ratio, bool) if isinstance(ratio, Value) else bool(ratio)
        problem = "Dropout is in training mode, which is random; export in eval mode"
        is_idle = ~(is_training & drops)
        require(is_idle.constant is None or is_idle.constant.all(), problem)
        x = b.check(x, is_idle, problem)
    return x, b.full(x.shape, 1, bool if b.opset >= 10 else x.dtype)
