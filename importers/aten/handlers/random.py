"""Random numbers, which each run draws anew."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import broadcast_shape
from netkiln.importers.arguments import fitted
from netkiln.importers.aten.arguments import Ints, Operand, Scalar, adapted
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import converted, promoted
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions import noise
from netkiln.importers.compositions.noise import fresh_key
from netkiln.support import DType, Shape, require


def _type(options: Sequence[Any], default: DTypeLike) -> DType:
    """The options are a generator in some overloads, and then the type, layout, device and pin."""
    require(len(options) in (4, 5), "its options are malformed")
    require(all(x is None for x in options[:-4]), "a generator of its own is not supported")
    return np.dtype(default if options[-4] is None else fitted(options[-4], DType, adapted))


def _floats(b: AtenBuilder, shape: Shape, dtype: DType) -> Value:
    draw = noise.gaussian if b.operator.startswith("randn") else noise.uniform
    return draw(b, fresh_key(b), shape, dtype)


@handles("rand randn")
def rand(b: AtenBuilder, shape: Ints, *options: Any) -> Value:
    return _floats(b, tuple(shape), _type(options, np.float32))


@handles("rand_like randn_like")
def rand_like(b: AtenBuilder, x: Tensor, *options: Any) -> Value:
    return _floats(b, x.shape, _type(options[:-1], x.spec.dtype))


def _integers(b: Builder, low: Operand, high: Operand, shape: Shape, dtype: DType) -> Value:
    start, stop = (converted(b, end, np.dtype(np.int64)) for end in (low, high))
    span = b.check(stop - start, start < stop, "the range to draw from is empty")
    return b.cast(noise.integers_below(b, fresh_key(b), shape, span) + start, dtype)


@handles("randint")
def randint(b: Builder, low: Scalar, high: Scalar, shape: Ints, *options: Any) -> Value:
    return _integers(b, low, high, tuple(shape), _type(options, np.int64))


@handles("randint")
def randint_below(b: Builder, high: Scalar, shape: Ints, *options: Any) -> Value:
    return randint(b, 0, high, shape, *options)


@handles("randint_like", widens_halves=False)
def randint_like(b: Builder, x: Tensor, bound: Operand, *rest: Any) -> Value:
    has_low = len(rest) > 5 and rest[0] is not None  # which a generator would be
    low, high, *options = (bound, *rest) if has_low else (0, bound, *rest)
    return _integers(b, low, high, x.shape, _type(options[:-1], x.spec.dtype))


@handles("randperm")
def randperm(b: Builder, count: int, *options: Any) -> Value:
    return b.cast(noise.permutation(b, fresh_key(b), count), _type(options, np.int64))


@handles("uniform")
def uniform(b: Builder, x: Tensor, low: float, high: float, generator: None) -> Value:
    require(low <= high, f"the range {low} to {high} is empty")
    return noise.uniform(b, fresh_key(b), x.shape, x.spec.dtype) * (high - low) + low


@handles("exponential")
def exponential(b: Builder, x: Tensor, rate: float, generator: None) -> Value:
    require(rate > 0, f"the rate {rate} is not positive")
    return b.cast(noise.exponential(b, fresh_key(b), x.shape) / rate, x.spec.dtype)


@handles("normal")
def normal(b: Builder, mean: Operand, deviation: Operand, generator: None) -> Value:
    center, spread = b.aligned(*promoted(b, mean, deviation))
    shape = broadcast_shape(*(x.shape for x in (center, spread) if x.rank))
    return noise.gaussian(b, fresh_key(b), shape, center.dtype) * spread + center


@handles("normal normal_functional")
def normal_like(b: Builder, x: Tensor, mean: float, deviation: float, generator: None) -> Value:
    return noise.gaussian(b, fresh_key(b), x.shape, x.spec.dtype) * deviation + mean


@handles("normal")
def normal_of_shape(b: Builder, mean: float, deviation: float, shape: Ints, *options: Any) -> Value:
    dtype = _type(options, np.float32)
    return noise.gaussian(b, fresh_key(b), tuple(shape), dtype) * deviation + mean


@handles("bernoulli", widens_halves=False)
def bernoulli(b: Builder, x: Tensor, probability: Operand, generator: None) -> Value:
    chances = b.broadcast(converted(b, probability, np.dtype(np.float32)), x.shape)
    return b.cast(noise.bernoulli(b, fresh_key(b), chances), x.spec.dtype)


@handles("bernoulli")
def bernoulli_of(b: Builder, x: Tensor, generator: None) -> Value:
    return bernoulli(b, x, x.value, generator)


@handles("multinomial")
def multinomial(b: Builder, weights: Value, count: int, replaces: bool, generator: None) -> Value:
    require(weights.rank in (1, 2), f"expected one or more rows of weights, not {weights}")
    are_valid = (weights >= 0) & (weights < math.inf) & (b.reduce("max", weights, [-1]) > 0)
    weights = b.check(weights, are_valid, "a weight is negative or not finite, or all are 0")
    logits = b.log(b.cast(weights / b.reduce("max", weights, [-1]), np.float32))
    return noise.categorical(b, fresh_key(b), logits, count, replaces=replaces)
