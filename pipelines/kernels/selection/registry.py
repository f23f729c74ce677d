"""The kernels that there are, by the ops that they suit."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.kernels.builder import Destination, KernelBuilder
from netkiln.pipelines.passes.layouts import in_preferred_layout

Suits: TypeAlias = Callable[[KernelBuilder, Any], object]
Call: TypeAlias = Callable[[KernelBuilder, Any, Destination], Value]
F = TypeVar("F", bound=Call)


class _Choice(NamedTuple):
    benefit: int
    roots: tuple[type[Op], ...]
    suits: Suits
    call: Call


_CHOICES: list[_Choice] = []


def selects(*roots: type[Op], when: Suits, benefit: int = 0) -> Callable[[F], F]:
    """Of the kernels that suit an op, the one with the highest benefit runs it."""

    def register(call: F) -> F:
        _CHOICES.append(_Choice(benefit, roots, when, call))
        _CHOICES.sort(key=lambda choice: -choice.benefit)
        return call

    return register


def is_regular(op: Op) -> bool:
    """No kernel takes an empty tensor, or an image that is not channels-last."""
    laid_out = not isinstance(op, ops.Windowed) or in_preferred_layout(op)
    return laid_out and bool(op.infer().size) and all(x.size for x in op.operands.values())


def is_float32(op: Op) -> bool:
    return all(x.dtype == np.float32 for x in op.operands.values())


def _call_for(b: KernelBuilder, op: Op) -> Call | None:
    rooted = (choice for choice in _CHOICES if isinstance(op, choice.roots))
    return next((c.call for c in rooted if is_regular(op) and c.suits(b, op)), None)


def has_kernel(b: KernelBuilder, op: Op) -> bool:
    return _call_for(b, op) is not None


def call_kernel(b: KernelBuilder, op: Op, destination: Destination) -> Value:
    call = _call_for(b, op)
    assert call is not None
    return call(b, op, destination)
