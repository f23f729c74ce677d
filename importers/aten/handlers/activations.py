"""Activation functions."""

import math

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Known
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.registry import handles
from netkiln.support import DType, require

_PLAIN: dict[str, c.Unary] = {
    "relu": c.relu,
    "relu6": lambda b, x: b.minimum(c.relu(b, x), 6),
    "selu": c.selu,
    "silu": c.silu,
    "mish": c.mish,
    "hardswish": c.hard_swish,
    "hardsigmoid": lambda b, x: b.clamp(x + 3, 0, 6) / 6,
    "log_sigmoid": lambda b, x: -c.softplus(b, -x),
}


@handles(" ".join(_PLAIN))
def plain(b: AtenBuilder, x: Value) -> Value:
    return _PLAIN[b.operator](b, x)


@handles("leaky_relu")
def leaky_relu(b: Builder, x: Value, slope: float = 0.01) -> Value:
    return c.leaky_relu(b, x, slope)


@handles("rrelu")
def rrelu(
    b: Builder, x: Value, low: float, high: float, is_training: bool, generator: None
) -> Value:
    require(not is_training, "in training mode it is random; call eval() on the model first")
    return c.leaky_relu(b, x, (low + high) / 2)


@handles("prelu")
def prelu(b: Builder, x: Value, slopes: Value) -> Value:
    shaped = b.along(slopes, 1, x.rank) if x.rank > 1 else b.reshape(slopes, ())
    return c.leaky_relu(b, x, shaped)


@handles("elu")
def elu(b: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    y = c.elu(b, x, alpha, input_scale)
    return y if scale == 1 else y * scale


@handles("celu")
def celu(b: Builder, x: Value, alpha: float = 1) -> Value:
    return c.celu(b, x, alpha)


@handles("gelu")
def gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"unknown approximation {approximate!r}")
    return c.gelu(b, x, tanh=approximate == "tanh")


@handles("softplus")
def softplus(b: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return b.select(x * beta > threshold, x, c.softplus(b, x * beta) / beta)


@handles("threshold")
def threshold(b: Builder, x: Value, limit: Known, fill: Known) -> Value:
    return b.select(x <= limit, fill, x)


@handles("hardshrink")
def hard_shrink(b: Builder, x: Value, limit: float = 0.5) -> Value:
    return b.select(b.abs(x) <= limit, 0, x)


@handles("softshrink")
def soft_shrink(b: Builder, x: Value, limit: float = 0.5) -> Value:
    return x - b.clamp(x, -limit, limit)


@handles("glu")
def glu(b: Builder, x: Value, axis: int = -1) -> Value:
    passed, gate = c.split_evenly(b, x, normalize_axis(axis, x.rank), 2)
    return passed * c.sigmoid(b, gate)


@handles("softmax log_softmax")
def softmax(b: AtenBuilder, x: Value, axis: int, dtype: DType | None = None) -> Value:
    rows = b.with_rank(x if dtype is None else b.cast(x, dtype), max(x.rank, 1))
    function = c.log_softmax if "log" in b.operator else c.softmax
    return b.reshape(function(b, rows, [axis]), x.shape)


@handles("_softmax _log_softmax")
def native_softmax(b: AtenBuilder, x: Value, axis: int, widens_halves: bool) -> Value:
    require(not widens_halves, "only a GPU's kernel widens halves; export the model on the CPU")
    return softmax(b, x, axis)


@handles("_safe_softmax")
def safe_softmax(b: AtenBuilder, x: Value, axis: int, dtype: DType | None = None) -> Value:
    """A row in which everything is masked gives zeros."""
    is_masked = b.equal(b.reduce("max", x, [axis] if x.rank else []), -math.inf)
    return b.select(is_masked, 0, softmax(b, x, axis, dtype))
