"""Activations, norms and attention. `recover-layers` finds those that a model spells out."""

import math

import numpy as np

from netkiln.dialect.op import Op
from netkiln.dialect.ops.checks import broadcast_shape, common_dtype, common_shape
from netkiln.dialect.ops.elementwise import Elementwise, erf
from netkiln.dialect.value import Value
from netkiln.support import Array, Kind, TensorSpec, require
from netkiln.support.dtypes import accumulator_dtype

# What a GELU applies `erf` or `tanh` to: the coefficients of 1, x, x² and x³.
ERF_ARGUMENT = 0, math.sqrt(0.5), 0, 0
TANH_ARGUMENT = 0, math.sqrt(2 / math.pi), 0, math.sqrt(2 / math.pi) * 0.044715


class Gelu(Elementwise):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `tanh` its usual approximation."""

    input: Value
    tanh: bool = False
    kinds = Kind.FLOAT

    def evaluate(self, input: Array) -> Array:
        x = input.astype(np.float64)
        if self.tanh:
            gate = np.tanh(x * (TANH_ARGUMENT[1] + TANH_ARGUMENT[3] * x * x))
        else:
            gate = erf(x * ERF_ARGUMENT[1])
        return np.asarray(x * (1 + gate) / 2, input.dtype)


class Sigmoid(Elementwise):
    """`1 / (1 + exp(-x))`."""

    input: Value
    kinds = Kind.FLOAT

    def evaluate(self, input: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-input.astype(np.float64))), input.dtype)


class LayerNorm(Op):
    """Gives the last axis zero mean and unit variance, then applies a gain and a bias along it.

    With `keeps_mean` it is an RMS norm, which only divides by the root of the mean square.
    """

    input: Value
    epsilon: float
    gain: Value | None = None
    bias: Value | None = None
    keeps_mean: bool = False

    def infer(self) -> TensorSpec:
        x, *vectors = self.operands.values()
        require(x.rank, problem := f"a gain and a bias must match the last axis of {x}")
        for vector in vectors:
            common_shape(vector.shape, x.shape[-1:], problem)
        return TensorSpec(x.shape, common_dtype(x, *vectors, kinds=Kind.FLOAT))

    def evaluate(self, input: Array, gain: Array | int = 1, bias: Array | int = 0) -> Array:
        x = input.astype(np.float64)
        x = x if self.keeps_mean else x - x.mean(-1, keepdims=True)
        deviation = np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon)
        return np.asarray(x / deviation * gain + bias, input.dtype)


class GroupNorm(Op):
    """Gives each group of channels of each channels-last image zero mean and unit variance."""

    input: Value
    groups: int
    epsilon: float

    def infer(self) -> TensorSpec:
        x, groups = self.input, self.groups
        fits = x.rank > 2 and groups > 0 and x.shape[-1] % groups == 0
        require(fits, f"the channels of {x} do not form {groups} groups")
        return TensorSpec(x.shape, common_dtype(x, kinds=Kind.FLOAT))

    def evaluate(self, input: Array) -> Array:
        x = input.astype(np.float64).reshape(
            len(input), -1, self.groups, input.shape[-1] // self.groups
        )
        deviation = np.sqrt(x.var((1, 3), keepdims=True) + self.epsilon)
        y = (x - x.mean((1, 3), keepdims=True)) / deviation
        return np.asarray(y.reshape(input.shape), input.dtype)


class Attention(Op):
    """`softmax(scale * query @ keys + mask) @ values`, where a key is a column.

    The mask has the scores' rank, and broadcasts. A query that may see no key gives NaN, or with
    `zeroes_nan` zeros. With `mask_replaces`, where the mask is not 0 it takes the score's place,
    and so hides even NaN.
    """

    query: Value
    keys: Value
    values: Value
    mask: Value | None = None
    scale: float = 1.0
    zeroes_nan: bool = False
    mask_replaces: bool = False

    @property
    def multiply_adds(self) -> int:
        return (self.query.size + self.infer().size) * self.keys.shape[-1]

    def infer(self) -> TensorSpec:
        query, keys, values = self.query, self.keys, self.values
        problem = f"{query}, {keys} and {values} are no query, keys and values"
        require(query.rank == keys.rank == values.rank >= 2, problem)
        common_shape(query.shape[:-2], values.shape[:-2], problem)
        common_shape(keys.shape, (*query.shape[:-2], query.shape[-1], values.shape[-2]), problem)
        if (mask := self.mask) is not None:
            scores = (*query.shape[:-1], keys.shape[-1])
            problem = f"the mask {mask} does not fit scores of {scores}"
            require(mask.rank == len(scores), problem)
            common_shape(broadcast_shape(mask.shape, scores), scores, problem)
        dtype = common_dtype(*self.operands.values(), kinds=Kind.FLOAT)
        return TensorSpec((*query.shape[:-1], values.shape[-1]), dtype)

    def evaluate(self, query: Array, keys: Array, values: Array, mask: Array | int = 0) -> Array:
        scores = np.matmul(query, keys, dtype=np.float64) * self.scale
        scores = np.where(mask, mask, scores) if self.mask_replaces else scores + mask
        # A very low mask swallows the scores that it is added to.
        scores = scores.astype(accumulator_dtype(query.dtype)).astype(np.float64)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights = powers / powers.sum(-1, keepdims=True)
        weights = np.nan_to_num(weights) if self.zeroes_nan else weights
        return np.asarray(weights @ values, query.dtype)
