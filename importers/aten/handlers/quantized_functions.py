"""Pools, activations and norms of quantized tensors, by way of their forms for floats."""

from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.arguments import Ints, Known, Quantized
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.handlers.pooling import in_ranks
from netkiln.importers.aten.quantization import (
    decoded,
    encoded,
    encoding_of,
    from_steps,
    in_steps,
    with_fused_relu,
)
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Encoding, Tensor


def _plain_form(b: AtenBuilder, x: Value, *rest: Any, kind: str | None = None) -> Value:
    own = b.operator
    result: Value = call(b, kind or own.removeprefix("quantized::"), [Tensor(x), *rest]).value
    b.operator = own
    return result


def _rescaled(b: AtenBuilder, x: Quantized, y: Value, scale: Any, zero_point: Any) -> Quantized:
    numbers = (p.value if isinstance(p, Tensor) else p for p in (scale, zero_point))
    return encoded(b, y, encoding_of(b, *numbers), x.codes.dtype)


@handles(in_ranks("max_pool{}d", "reflection_pad{}d", "replication_pad{}d"))
@handles("quantized::max_pool1d quantized::max_pool2d")
@handles("channel_shuffle pixel_shuffle pixel_unshuffle flip repeat index index_select")
def choose_codes(b: AtenBuilder, x: Quantized, *rest: Any) -> Quantized:
    return Quantized(_plain_form(b, x.codes, *rest), x.encoding)


@handles(in_ranks("avg_pool{}d", "adaptive_avg_pool{}d", "upsample_nearest{}d"))
@handles("mean upsample_bilinear2d __interpolate")
def average_codes(b: AtenBuilder, x: Quantized, *rest: Any) -> Quantized:
    """Without the scale, so that ties are exact. They go to the even code."""
    steps = _plain_form(b, in_steps(b, x), *rest)
    return from_steps(b, steps, x.encoding, x.codes.dtype, offset_first=True)


@handles("pad")
def pad(b: AtenBuilder, x: Quantized, amounts: Ints, mode: str, fill: Known | None) -> Quantized:
    code = encoded(b, b.constant(fill or 0, np.float32), x.encoding, x.codes.dtype).codes
    return choose_codes(b, x, amounts, mode, b.number(code))


@handles("constant_pad_nd")
def constant_pad(b: AtenBuilder, x: Quantized, amounts: Ints, fill: Known = 0) -> Quantized:
    b.operator = "pad"
    return pad(b, x, amounts, "constant", fill)


@handles("clamp hardtanh relu6 leaky_relu gelu threshold quantized::clamp quantized::threshold")
def keeping_encoding(b: AtenBuilder, x: Quantized, *rest: Any) -> Quantized:
    return encoded(b, _plain_form(b, decoded(b, x), *rest), x.encoding, x.codes.dtype)


@handles("quantized::relu6")
def relu6(b: AtenBuilder, x: Tensor, is_in_place: bool = False) -> Any:
    return call(b, "relu6_" if is_in_place else "relu6", [x])


@handles("sigmoid hardsigmoid tanh")
def with_fixed_range(b: AtenBuilder, x: Quantized) -> Quantized:
    lowest = np.iinfo(x.codes.dtype).min
    to = Encoding(2 / 256, lowest + 128) if b.operator == "tanh" else Encoding(1 / 256, lowest)
    return encoded(b, _plain_form(b, decoded(b, x)), to, x.codes.dtype)


@handles("quantized::hardswish quantized::sigmoid quantized::elu quantized::celu")
def activation(b: AtenBuilder, x: Quantized, scale: Any, zero_point: Any, *rest: Any) -> Quantized:
    return _rescaled(b, x, _plain_form(b, decoded(b, x), *rest), scale, zero_point)


@handles("quantized::softmax quantized::layer_norm quantized::group_norm")
def ending_in_encoding(b: AtenBuilder, x: Quantized, first: Any, *rest: Any) -> Quantized:
    *others, scale, zero_point = first, *rest
    return _rescaled(b, x, _plain_form(b, decoded(b, x), *others), scale, zero_point)


@handles("quantized::leaky_relu")
def leaky_relu(
    b: AtenBuilder, x: Quantized, slope: float, is_in_place: bool, scale: Any, zero_point: Any
) -> Quantized:
    """PyTorch ignores `is_in_place`."""
    return ending_in_encoding(b, x, slope, scale, zero_point)


@handles("quantized::matmul")
def matmul(b: AtenBuilder, x: Quantized, y: Quantized, scale: Any, zero_point: Any) -> Quantized:
    return ending_in_encoding(b, x, Tensor(decoded(b, y)), scale, zero_point)


@handles(in_ranks("quantized::batch_norm{}d", "quantized::batch_norm{}d_relu"))
@handles("quantized::batch_norm quantized::batch_norm_relu")
def batch_norm(
    b: AtenBuilder,
    x: Quantized,
    gain: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    scale: Any,
    zero_point: Any,
) -> Quantized:
    settings = gain, bias, mean, variance, False, 0.0, epsilon
    y = _plain_form(b, decoded(b, x), *settings, kind="batch_norm")
    return with_fused_relu(b, _rescaled(b, x, y, scale, zero_point))


@handles("quantized::instance_norm")
def instance_norm(
    b: AtenBuilder,
    x: Quantized,
    gain: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    scale: Any,
    zero_point: Any,
) -> Quantized:
    return ending_in_encoding(b, x, gain, bias, None, None, True, 0.0, epsilon, scale, zero_point)
