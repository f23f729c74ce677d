"""Random numbers, as a hash of a key and each element's position.

A handler asks `fresh_key` for a key, and uses it for one tensor.
"""

import hashlib
import math
from collections import Counter
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import place_prefix
from netkiln.importers.compositions.indexing import top_k
from netkiln.importers.compositions.statistics import extreme_position
from netkiln.importers.looping import enclosing_steps
from netkiln.support import DType, Shape, is_float, require
from netkiln.support.dtypes import float_info

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_KEYS_BY_NODE = WeakKeyDictionary[Builder, Counter[str]]()


def fresh_key(b: Builder, stream: str | None = None) -> Value:
    """Another for each seed of the session, each run, each step of a loop, and each call of this.

    It goes by the node in progress, so a node draws the same wherever its model is cut. Calls that
    name one `stream` get one key.
    """
    if stream is None:
        counts, node = _KEYS_BY_NODE.setdefault(b, Counter()), place_prefix(ir.Location.current)
        counts[node] += 1
        stream = f"{node}{counts[node]}"
    salt = int.from_bytes(hashlib.blake2b(stream.encode(), digest_size=8).digest())
    key = b.constant(salt, np.uint64)
    for number in _mixed(b, b.emit(ops.Seed())), *enclosing_steps():
        key = _nth(b, key, number)
    return key


def _mixed(b: Builder, x: Value) -> Value:
    """Each bit of a uint64 affects every other."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = b.bitwise_xor(x, x / 2**shift) * factor
    return b.bitwise_xor(x, x / 2**31)


def _nth(b: Builder, key: Value, positions: Value) -> Value:
    """The numbers of the generator SplitMix64, which needs none of the earlier ones."""
    return _mixed(b, key + b.cast(positions, np.uint64) * _GOLDEN_GAMMA)


def _bits(b: Builder, key: Value, shape: Shape) -> Value:
    return _nth(b, key, b.reshape(b.iota(math.prod(shape)), shape))


def _float(dtype: DTypeLike) -> DType:
    require(is_float(np.dtype(dtype)), f"it draws floats, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _fraction(b: Builder, bits: Value, dtype: DTypeLike = np.float32) -> Value:
    """From the highest bits, as many as the type holds. It is never 0 or 1."""
    digits = float_info(_float(dtype)).nmant
    whole = b.cast(bits / 2 ** (64 - digits), np.int64 if digits > 31 else np.int32)
    return (b.cast(whole, dtype) + 0.5) * 2.0**-digits


def uniform(b: Builder, key: Value, shape: Shape, dtype: DTypeLike = np.float32) -> Value:
    """Between 0 and 1, and never either."""
    return _fraction(b, _bits(b, key, shape), dtype)


def gaussian(b: Builder, key: Value, shape: Shape, dtype: DTypeLike = np.float32) -> Value:
    """By Box and Muller's transform, in float32."""
    bits = _bits(b, key, shape)
    radius, turn = b.sqrt(-2 * b.log(_fraction(b, bits))), _fraction(b, bits * 2**32)
    return b.cast(radius * b.cos(2 * math.pi * turn), _float(dtype))


def exponential(b: Builder, key: Value, shape: Shape) -> Value:
    return -b.log(uniform(b, key, shape))


def integers_below(b: Builder, key: Value, shape: Shape, bound: Value) -> Value:
    return b.cast(b.rem(_bits(b, key, shape), b.cast(bound, np.uint64)), np.int64)


def bernoulli(b: Builder, key: Value, probabilities: Value) -> Value:
    return uniform(b, key, probabilities.shape) < b.cast(probabilities, np.float32)


def permutation(b: Builder, key: Value, count: int) -> Value:
    return top_k(b, b.cast(_bits(b, key, (count,)), np.int64), 0, count, largest=False)[1]


def categorical(b: Builder, key: Value, logits: Value, count: int, *, replaces: bool) -> Value:
    """`count` int64 positions in place of the last axis: the largest, after Gumbel's noise."""
    *batch, classes = logits.shape
    require(classes > 0, "there are no classes to draw from")
    logits = b.cast(logits - b.reduce("max", logits, [-1]), np.float32)
    if not replaces:
        scores = logits - b.log(exponential(b, key, logits.shape))
        return top_k(b, scores, logits.rank - 1, count, largest=True)[1]
    scores = b.unsqueeze(logits, -2) - b.log(exponential(b, key, (*batch, count, classes)))
    return b.reshape(extreme_position(b, scores, [-1], largest=True), (*batch, count))
