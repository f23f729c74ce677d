"""What a name in the workspace can stand for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.unavailable import Unavailable
from netkiln.support import Array, NetkilnError, TensorSpec, is_integer, require

# Glow keeps a weight's per-channel scales and zero points in blobs named after it.
COMPANION_SUFFIXES = "_loaded_scales", "_loaded_offsets"


@dataclass(frozen=True)
class Int8:
    """Codes that stand for `scale * (code - zero_point)`. Only weights have several scales."""

    codes: Value
    scales: Array
    zero_points: Array

    def __post_init__(self) -> None:
        require(is_integer(self.codes.dtype), f"quantized codes must be integers: {self.codes}")
        limits = np.iinfo(self.codes.dtype)
        require(np.all((self.scales > 0) & np.isfinite(self.scales)), "a scale must be positive")
        inside = (self.zero_points >= limits.min) & (self.zero_points <= limits.max)
        require(inside.all(), f"a zero point must be from {limits.min} to {limits.max}")

    @property
    def spec(self) -> TensorSpec:
        return self.codes.spec

    @property
    def scale(self) -> np.float32:
        require(self.scales.size == 1, "only weights may have several scales")
        return np.float32(self.scales.item())

    @property
    def zero_point(self) -> int:
        require(self.zero_points.size == 1, "only weights may have several zero points")
        return int(self.zero_points.item())


Blob: TypeAlias = Value | Int8 | Unavailable


def plain(blob: Blob, name: str) -> Value:
    match blob:
        case Value():
            return blob
        case Int8():
            problem = "is quantized; Int8Dequantize makes floats of it"
        case Unavailable():
            problem = f"is not available: {blob.reason}"
    raise NetkilnError(f"the blob {name!r} {problem}")


def tensor_of(blob: Blob, name: str) -> Value:
    """An Int8 blob's is its codes."""
    return blob.codes if isinstance(blob, Int8) else plain(blob, name)


def with_companions(weights: Iterable[str]) -> list[str]:
    return [name + suffix for name in weights for suffix in ("", *COMPANION_SUFFIXES)]
