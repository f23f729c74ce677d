"""Weights for timing a model that comes without any."""

import math
import zlib

import numpy as np

from netkiln.support import Array, TensorSpec, is_float
from netkiln.support.limits import check_computed, check_tensor


def drawn(label: str, spec: TensorSpec) -> Array:
    """Keeps activations near unit size. Vectors are positive, since one may be a variance."""
    check_tensor(spec.shape)
    check_computed(spec.size)
    if not is_float(spec.dtype):
        return np.zeros(spec.shape, spec.dtype)
    long_axes = [size for size in spec.shape if size > 1]
    bound = math.sqrt(3 / math.prod(long_axes[1:]))
    low, high = (-bound, bound) if len(long_axes) > 1 else (0.4, 0.6)
    random = np.random.default_rng(zlib.crc32(label.encode()))
    return random.uniform(low, high, spec.shape).astype(spec.dtype)
