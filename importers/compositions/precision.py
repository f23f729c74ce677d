"""Formulas on halves, which would overflow or lose digits between their steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from netkiln.dialect import Builder, Value

P = ParamSpec("P")
T = TypeVar("T")


def in_float32(b: Builder, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Widens the halves among the arguments, and narrows the float32 results."""

    def recast(item: Any, source: type, target: type) -> Any:
        if type(item) in (list, tuple):
            return type(item)(recast(x, source, target) for x in item)
        return b.cast(item, target) if isinstance(item, Value) and item.dtype == source else item

    return recast(
        function(*recast(list(arguments), np.float16, np.float32)), np.float32, np.float16
    )


def widening_halves(
    function: Callable[Concatenate[Builder, Value, P], T],
) -> Callable[Concatenate[Builder, Value, P], T]:
    """For a function whose results have the type of its first tensor."""

    @functools.wraps(function)
    def widened(b: Builder, x: Value, /, *arguments: P.args, **options: P.kwargs) -> T:
        if x.dtype != np.float16:
            return function(b, x, *arguments, **options)
        result: T = in_float32(b, functools.partial(function, b, **options), [x, *arguments])
        return result

    return widened
