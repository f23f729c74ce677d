"""Random numbers, as a hash of a key and each element's position."""

import math

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.support import Shape


def scrambled(b: Builder, x: Value) -> Value:
    """MurmurHash3's finalizer: each bit of a uint32 affects every other."""
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        x = b.bitwise_xor(x, x / 2**shift) * factor
    return b.bitwise_xor(x, x / 2**16)


def uniform(b: Builder, key: Value, shape: Shape) -> Value:
    """From 0 to below 1."""
    positions = b.reshape(b.cast(b.iota(math.prod(shape)), np.uint32), shape)
    bits = scrambled(b, scrambled(b, positions + key) + scrambled(b, key))
    return b.cast(bits / 2**8, np.float32) * 2.0**-24


def gaussian(b: Builder, key: Value, shape: Shape) -> Value:
    """By Box and Muller's transform."""
    radius = b.sqrt(-2 * b.log(1 - uniform(b, key, shape)))
    return radius * b.cos(2 * math.pi * uniform(b, scrambled(b, key + 1), shape))
