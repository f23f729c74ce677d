"""Which functions import each operator, and how one is called."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.dialect.ops.checks import common_shape
from netkiln.importers.arguments import MisfitError, bind
from netkiln.importers.aten.arguments import Quantized, adapted
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, result_type
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions import in_float32
from netkiln.importers.compositions.selection import integers, measured
from netkiln.importers.registry import F, Handler
from netkiln.support import NetkilnError, is_float, is_half, is_integer, require


@dataclass(frozen=True)
class Overload(Handler):
    """Its parameters are the builder, then those of PyTorch's schema."""

    is_shape_rule: bool
    widens_halves: bool


HANDLERS: dict[str, list[Overload]] = defaultdict(list)


def handles(
    kinds: str, *, shape_only: bool = False, widens_halves: bool = True
) -> Callable[[F], F]:
    """Kinds without a namespace are in `aten`. Overloads are tried in order of definition."""

    def register(function: F) -> F:
        for kind in kinds.split():
            overload = Overload(function, function.__module__, shape_only, widens_halves)
            HANDLERS[_qualified(kind)].append(overload)
        return function

    return register


def _qualified(kind: str) -> str:
    return kind if "::" in kind else f"aten::{kind}"


def pure_form(kind: str) -> str | None:
    """Of an in-place operator that has no handler of its own."""
    pure = kind.replace("::__i", "::__") if kind.endswith("__") else kind.removesuffix("_")
    return pure if pure != kind and pure in HANDLERS else None


def is_known(kind: str) -> bool:
    return kind in HANDLERS or pure_form(kind) is not None


def has_only_shape_rule(kind: str) -> bool:
    return any(handler.is_shape_rule for handler in HANDLERS.get(kind, ()))


def call(b: AtenBuilder, kind: str, arguments: Sequence[Any]) -> Any:
    """The arguments are in the order of the operator's schema, with a `Tensor` for a tensor."""
    for handler in HANDLERS.get(kind := _qualified(kind), ()):
        try:
            bound = bind(handler.emit, arguments, {}, adapted)
        except MisfitError:
            continue
        b.operator = kind.removeprefix("aten::")
        is_dense = all(x.is_contiguous for x in leaves(arguments) if isinstance(x, Tensor))
        return _as_data(_emit(b, handler, bound.args), is_dense)
    if (pure := pure_form(kind)) and arguments and isinstance(target := arguments[0], Tensor):
        result = call(b, pure, arguments)
        problem = f"{result} does not fit in {target}"
        require(isinstance(result, Tensor) and result.encoding == target.encoding, problem)
        common_shape(result.shape, target.shape, problem)
        if result is not target:
            target.assign(b.cast(result.value, target.spec.dtype))
        return target
    if any(map(_is_run_time_integer, leaves(arguments))):
        return call(b, kind, _with_sizes(b, list(arguments)))
    is_dynamic = any(isinstance(x, Number) for x in leaves(arguments))
    raise NetkilnError(
        f"it is not supported with these arguments: {', '.join(f'{x!r:.60}' for x in arguments)}"
        + "; its settings must not depend on a tensor's values" * is_dynamic
    )


def _is_run_time_integer(x: Any) -> bool:
    return isinstance(x, Number) and is_integer(x.value.dtype)


def _with_sizes(b: AtenBuilder, x: Any) -> Any:
    """Measuring makes the host wait, so it is left until no overload takes the numbers as such."""
    if type(x) in (list, tuple) and any(map(_is_run_time_integer, leaves(x))):
        return type(x)(_with_sizes(b, item) for item in x)
    if not _is_run_time_integer(x):
        return x
    return integers(b, x.value)[0] if x.below is None else measured(b, x.value, x.below)


def _emit(b: AtenBuilder, handler: Overload, arguments: Sequence[Any]) -> Any:
    """Like PyTorch, computes on halves in float32, unless an argument names the type."""
    items = list(leaves(arguments))
    floats = [x for x in items if isinstance(x, Value) and is_float(x.dtype)]
    names_type = any(isinstance(x, np.dtype) for x in items)
    if not (floats and handler.widens_halves) or names_type or not is_half(result_type(*floats)):
        return handler.emit(b, *arguments)
    return in_float32(b, partial(handler.emit, b), arguments, result_type(*floats))


def _as_data(result: Any, is_dense: bool) -> Any:
    """PyTorch lays a result out like its operands, so only dense ones say how."""
    if isinstance(result, Value):
        return Tensor(result, has_known_strides=is_dense)
    if isinstance(result, Quantized):
        return Tensor(*result, has_known_strides=is_dense)
    if type(result) in (list, tuple) and any(isinstance(item, Value) for item in result):
        return type(result)(_as_data(item, is_dense) for item in result)
    return result


def leaves(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        yield from leaves(item) if type(item) in (list, tuple) else [item]
