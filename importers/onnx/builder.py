"""What a handler builds with."""

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import ir
from netkiln.support import Array, is_half


class OnnxBuilder(Builder):
    """As in ONNX Runtime on a CPU, results that are halves reach the next operator in float32.

    Models rely on that: their squares and scores often exceed the range of float16.
    """

    # Of the node in progress.
    operator: str
    opset: int
    result_count: int

    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__(weights)
        self._unrounded: dict[ir.Value, Value] = {}

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        result = super().cast(self._unrounded.get(x.handle, x), dtype)
        if x.dtype == np.float32 and is_half(result.dtype):
            self._unrounded[result.handle] = x
        return result

    def rounding_cast(self, x: Value, dtype: DTypeLike) -> Value:
        """For a cast that the model itself asks for."""
        result = self.cast(x, dtype)
        if result is not x and is_half(result.dtype):
            self._unrounded.pop(result.handle, None)
        return result
