"""A back end's kernels, by the ops that they suit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar

import numpy as np

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.pipelines.passes.layouts import in_preferred_layout
from netkiln.pipelines.patterns import Patterns

# Both take the back end and the op. A call takes a destination after each op.
Suits: TypeAlias = Callable[[Any, Any], object]
Call: TypeAlias = Callable[..., Value]
F = TypeVar("F", bound=Call)

Convolution: TypeAlias = ops.Conv | ops.QuantizedConv
Quantized: TypeAlias = ops.QuantizedConv | ops.QuantizedMatmul


class _Choice(NamedTuple):
    benefit: int
    roots: tuple[type[Op], ...]
    suits: Suits
    call: Call


class Selection:
    """The modules in a back end's `selection/` fill it in as they are imported."""

    preparation: Sequence[Patterns[Any]]  # applied one after the other
    call_map: Callable[[Any, Any], Value]  # of the kernel that is nothing but an epilogue

    def __init__(self) -> None:
        # Of the kernel that copies any view, if there is one. It then takes all large movements.
        self.call_copy: Call | None = None
        # Kernels of a whole loop, or of two that are independent and carry alike.
        self.loops: list[tuple[Suits, Callable[..., list[Value]]]] = []
        self._choices: list[_Choice] = []
        # Kernels of two anchors, of which the second reads the first's epilogue.
        self.pairs: list[tuple[Callable[[Any, Op, Op], bool], Call]] = []

    def selects(self, *roots: type[Op], when: Suits, benefit: int = 0) -> Callable[[F], F]:
        """Of the kernels that suit an op, the one with the highest benefit runs it."""

        def register(call: F) -> F:
            self._choices.append(_Choice(benefit, roots, when, call))
            self._choices.sort(key=lambda choice: -choice.benefit)
            return call

        return register

    def call_for_pair(self, builder: object, first: Op, second: Op) -> Call | None:
        return next((call for suits, call in self.pairs if suits(builder, first, second)), None)

    def call_for_loop(self, builder: object, op: Op | None) -> Callable[..., list[Value]] | None:
        rooted = self.loops if isinstance(op, ops.Loop) and _is_regular(op) else ()
        return next((call for suits, call in rooted if suits(builder, op)), None)

    def call_for(self, builder: object, op: Op) -> Call | None:
        rooted = (choice for choice in self._choices if isinstance(op, choice.roots))
        return next((c.call for c in rooted if _is_regular(op) and c.suits(builder, op)), None)


def _is_regular(op: Op) -> bool:
    """No kernel takes an empty tensor, or an image that is not channels-last."""
    laid_out = not isinstance(op, ops.Windowed) or in_preferred_layout(op)
    return laid_out and all(
        x.size for x in (*op.infer_all(), *(v.spec for v in op.operands.values()))
    )


def is_float32(op: Op) -> bool:
    return all(x.dtype == np.float32 for x in op.operands.values())


def is_widening(op: Op) -> TypeGuard[ops.Fusing]:
    return isinstance(op, ops.Fusing) and op.widening


def is_pointwise(op: Convolution) -> bool:
    return set(op.window.size) == {1} and not op.window.strides and not op.window.is_padded


def matrices_of(b: Builder, op: Convolution) -> Value:
    """The filter as [group, depth, channel]."""
    by_group = b.reshape(op.filter, (-1, op.groups, op.filter.shape[-1] // op.groups))
    return b.transpose(by_group, (1, 0, 2))
