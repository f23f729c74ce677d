"""Formulas on halves, which would overflow or lose digits between their steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value


def in_float32(b: Builder, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Widens the halves among the arguments, and narrows the float32 results."""

    def recast(item: Any, source: type, target: type) -> Any:
        if type(item) in (list, tuple):
            return type(item)(recast(x, source, target) for x in item)
        return b.cast(item, target) if isinstance(item, Value) and item.dtype == source else item

    return recast(
        function(*recast(list(arguments), np.float16, np.float32)), np.float32, np.float16
    )
