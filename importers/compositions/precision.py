"""Formulas on halves, which would overflow or lose digits between their steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from netkiln.dialect import Builder, Value
from netkiln.support import DType, is_half

P = ParamSpec("P")
T = TypeVar("T")


def in_float32(
    b: Builder, function: Callable[..., Any], arguments: Sequence[Any], half: DType
) -> Any:
    """Widens the arguments of the type `half`, and narrows the float32 results to it."""

    def recast(item: Any, source: DTypeLike, target: DTypeLike) -> Any:
        if type(item) in (list, tuple):
            return type(item)(recast(x, source, target) for x in item)
        return b.cast(item, target) if isinstance(item, Value) and item.dtype == source else item

    return recast(function(*recast(list(arguments), half, np.float32)), np.float32, half)


def widening_halves(
    function: Callable[Concatenate[Builder, Value, P], T],
) -> Callable[Concatenate[Builder, Value, P], T]:
    """For a function whose results have the type of its first tensor."""

    @functools.wraps(function)
    def widened(b: Builder, x: Value, /, *arguments: P.args, **options: P.kwargs) -> T:
        if not is_half(x.dtype):
            return function(b, x, *arguments, **options)
        bound = functools.partial(function, b, **options)
        result: T = in_float32(b, bound, [x, *arguments], x.dtype)
        return result

    return widened
