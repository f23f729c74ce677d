"""Random numbers, which each run draws anew."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions import noise
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import DType, require


def _key(b: Builder, seed: float | None) -> Value:
    """As in ONNX Runtime, nodes that state the same seed draw the same numbers."""
    return noise.fresh_key(b, None if seed is None else f"seed {seed}")


@handles("RandomUniform")
def uniform(
    b: Builder, *, shape: Ints, dtype: DType, low: float, high: float, seed: float | None = None
) -> Value:
    return noise.uniform(b, _key(b, seed), tuple(shape), dtype) * (high - low) + low


@handles("RandomUniformLike", widens_halves=False)
def uniform_like(
    b: Builder,
    x: Value,
    *,
    dtype: DType | None = None,
    low: float,
    high: float,
    seed: float | None = None,
) -> Value:
    return uniform(b, shape=[*x.shape], dtype=_type(dtype, x), low=low, high=high, seed=seed)


@handles("RandomNormal")
def normal(
    b: Builder, *, shape: Ints, dtype: DType, mean: float, scale: float, seed: float | None = None
) -> Value:
    return noise.gaussian(b, _key(b, seed), tuple(shape), dtype) * scale + mean


@handles("RandomNormalLike", widens_halves=False)
def normal_like(
    b: Builder,
    x: Value,
    *,
    dtype: DType | None = None,
    mean: float,
    scale: float,
    seed: float | None = None,
) -> Value:
    return normal(b, shape=[*x.shape], dtype=_type(dtype, x), mean=mean, scale=scale, seed=seed)


@handles("Bernoulli", widens_halves=False)
def bernoulli(
    b: Builder, x: Value, *, dtype: DType | None = None, seed: float | None = None
) -> Value:
    """1 has the probability `x`, as the standard's text says. Its function body has that of 0."""
    return b.cast(noise.bernoulli(b, _key(b, seed), x), _type(dtype, x))


@handles("Multinomial", widens_halves=False)
def multinomial(
    b: Builder, logits: Value, *, dtype: DType, sample_size: int, seed: float | None = None
) -> Value:
    require(logits.rank == 2, f"expected a row of logits for each item of a batch, not {logits}")
    require(dtype in (np.int32, np.int64), f"classes cannot be {dtype}")
    return b.cast(noise.categorical(b, _key(b, seed), logits, sample_size, replaces=True), dtype)


def _type(stated: DType | None, x: Value) -> DType:
    return x.dtype if stated is None else stated
