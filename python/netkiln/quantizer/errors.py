"""How far a quantized model's outputs are from the float model's."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from netkiln.quantizer.samples import Arrays
from netkiln.support import Array, is_float


def output_errors(actual: Iterable[Arrays], expected: Sequence[Arrays]) -> dict[str, float]:
    """Over several samples."""
    runs = list(actual)
    return {
        name: _error([x[name] for x in runs], [x[name] for x in expected]) for name in expected[0]
    }


def _error(actual: list[Array], expected: list[Array]) -> float:
    """For floats, the root mean square of the differences over the expected standard deviation.

    For other types, the share of the values that differ. Bytes may be labels or pixels, and count
    by the milder of the two. Another length is an infinite error.
    """
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return math.inf
    got, wanted = (np.concatenate([x.ravel() for x in arrays]) for arrays in (actual, expected))
    if is_float(wanted.dtype):
        return _relative_error(got, wanted)
    share = float((got != wanted).sum() / max(wanted.size, 1))
    return min(share, _relative_error(got, wanted)) if wanted.dtype == np.uint8 else share


def _relative_error(got: Array, wanted: Array) -> float:
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    is_finite = np.isfinite(wanted)
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return math.inf
    got, wanted = got[is_finite], wanted[is_finite]
    if np.array_equal(got, wanted):
        return 0.0
    spread = float(wanted.std() or np.abs(wanted).max() or np.abs(got).max())
    error = math.sqrt(np.square(got - wanted).mean()) / spread
    return math.inf if math.isnan(error) else error
