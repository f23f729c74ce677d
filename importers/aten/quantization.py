"""Between floats and PyTorch's codes, and the weights that its quantized layers store."""

import math
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers.aten.arguments import Quantized
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.tensors import Encoding
from netkiln.support import Array, DType, NetkilnError, require


@dataclass(frozen=True, eq=False)
class StoredCodes:
    """The scales and zero points broadcast against the codes."""

    codes: Array
    scales: Array
    zero_points: Array

    def __repr__(self) -> str:
        return "a stored quantized tensor"


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """Of a layer. A convolution along one axis has two here, of which the first has size 1."""

    weight: StoredCodes | Array
    bias: Array | None = None
    strides: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    extra: tuple[int, ...] = ()
    groups: int = 1

    def __repr__(self) -> str:
        return "packed weights"

    @property
    def stored(self) -> StoredCodes:
        if not isinstance(self.weight, StoredCodes):
            raise NetkilnError("its packed weights are not quantized")
        return self.weight


def encoding_of(b: AtenBuilder, scale: float | Value, zero_point: int | Value) -> Encoding:
    match [b.number(x) if isinstance(x, Value) else x for x in (scale, zero_point)]:
        case [float(step), int(zero)] if 0 < step < math.inf:
            return Encoding(float(np.float32(step)), zero)
    raise NetkilnError("the scale must be a known positive number, and the zero point known")


def zero_code(b: Builder, encoding: Encoding, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    require(limits.min <= encoding.zero_point <= limits.max, f"the zero point is no {dtype}")
    return b.constant(encoding.zero_point, dtype)


def from_steps(
    b: Builder, steps: Value, encoding: Encoding, dtype: DType, *, offset_first: bool = False
) -> Quantized:
    """`steps` are floats in units of the scale."""
    one, zero = b.constant(1, np.float32), zero_code(b, encoding, dtype)
    return Quantized(b.emit(ops.Quantize(steps, one, zero, offset_first)), encoding)


def encoded(b: Builder, x: Value, encoding: Encoding, dtype: DType) -> Quantized:
    """PyTorch multiplies by the scale's inverse, which can round unlike a division."""
    return from_steps(b, x * float(1 / np.float32(encoding.scale)), encoding, dtype)


def decoded(b: Builder, x: Quantized) -> Value:
    scale = b.constant(x.encoding.scale, np.float32)
    return b.emit(ops.Dequantize(x.codes, scale, zero_code(b, x.encoding, x.codes.dtype)))


def in_steps(b: Builder, x: Quantized) -> Value:
    return decoded(b, Quantized(x.codes, x.encoding._replace(scale=1)))


def with_fused_relu(b: AtenBuilder, x: Quantized) -> Quantized:
    """If the name of the operator in progress has one."""
    if "relu" not in b.operator:
        return x
    return Quantized(b.maximum(x.codes, x.encoding.zero_point), x.encoding)
