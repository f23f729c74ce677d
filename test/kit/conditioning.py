"""Tells which values of a graph rounding could move far.

Where arithmetic is not exact, each value has two twins that carry opposite noise. A value whose
twins drift from it is ill-conditioned.
"""

from typing import NamedTuple

import numpy as np

from netkiln import NetkilnError
from netkiln.dialect import Builder, ops
from netkiln.dialect.builder import compute
from netkiln.pipelines.formulas import needs_float32

MOST_ELEMENTS = 40_000


class Precision(NamedTuple):
    """Each is relative to a tensor's `magnitude`."""

    noise: float
    drift: float
    tolerance: float


def precision(dtype):
    return Precision(1e-3, 3e-3, 1e-2) if dtype == np.float16 else Precision(1e-6, 1e-5, 1e-4)


def magnitude(array):
    return np.abs(array[np.isfinite(array)], dtype="f8").max(initial=1)


def is_close(actual, expected, relative):
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, 0, relative * magnitude(expected), equal_nan=True)


def is_coarse(array):
    """Whether sums and products of such numbers are exact, in any order."""
    step, most = (1, 16) if array.dtype == np.float16 else (1 / 16, 256)
    finite = array[np.isfinite(array)]
    return array.dtype.kind != "f" or not np.any((finite % step != 0) | (abs(finite) > most))


def is_approximate(op):
    layers = ops.Softmax, ops.LayerNorm, ops.Attention, ops.RoiAlign
    return isinstance(op, layers) or needs_float32(op)


class Tracer(Builder):
    """Computes each value and its twins as it is built."""

    def __init__(self, weights, random):
        super().__init__(weights)
        self.random, self.twins = random, {}

    def arrays(self, value):
        return [value.constant] * 3 if value.constant is not None else self.twins[value.handle]

    def create(self, op, specs):
        if specs[0].size > MOST_ELEMENTS:
            raise NetkilnError("too large")
        (value,) = super().create(op, specs)
        if op.operands:
            operands = {name: self.arrays(x) for name, x in op.operands.items()}
            own, *twins = (
                compute(op, {name: arrays[n] for name, arrays in operands.items()}, specs)[0]
                for n in range(3)
            )
            seen = own, *(arrays[0] for arrays in operands.values())
            if own.dtype.kind == "f" and (is_approximate(op) or not all(map(is_coarse, seen))):
                signs = self.random.choice([-1, 1], own.shape)
                noise = signs * precision(own.dtype).noise * magnitude(own)
                twins = [
                    np.asarray(x + s * noise, own.dtype)
                    for x, s in zip(twins, (1, -1), strict=True)
                ]
            self.twins[value.handle] = [own, *twins]
        return [value]

    def is_stable(self, value):
        own, *twins = self.arrays(value)
        return all(is_close(twin, own, precision(own.dtype).drift) for twin in twins)
