"""Python's numbers and strings."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.spans import Span
from netkiln.importers import compositions as c
from netkiln.importers.aten.arguments import Integer, Known, Operand, Scalar
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, converted, result_type
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, is_fixed, is_float, maximum, require
from netkiln.support.limits import MOST_ITEMS, check_limit
from netkiln.support.sizes import Expression, indicator, refuse

_Plain: TypeAlias = Known | str | list[Known]


def _chosen(choose: Callable[..., Any], *operands: Any) -> Any:
    """Unlike Python's choice, it is a float if either operand is."""
    chosen = choose(*operands)
    return float(chosen) if any(isinstance(x, float) for x in operands) else chosen


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "__round_to_zero_floordiv": lambda x, y: x // y if x * y > 0 else -(-x // y),
    "_size_if_not_equal": lambda size, other: None if size == other else size,
    "remainder": operator.mod,
    "pow": math.pow,
    "neg": operator.neg,
    "prim::abs": abs,
    "prim::min": partial(_chosen, min),
    "prim::max": partial(_chosen, max),
    "sum": sum,
    "all": all,
    "any": any,
    "round": lambda x: float(round(x)),
    "__not__": operator.not_,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"__{n}__": getattr(operator, f"__{n}__") for n in ("and", "or", "xor", "rshift")},
    "__lshift__": lambda x, bits: x << min(bits, 64),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "floor", "ceil")},
}
_GIVE_FLOATS = "div", "pow", "sqrt", "exp", "log", "sin", "cos", "round"
# The operators on tensors that compute the same.
_AT_RUN_TIME = {
    **{name: name for name in ["add", "sub", "mul", "remainder", "neg", *_GIVE_FLOATS]},
    **{name: name for name in ["eq", "ne", "lt", "le", "gt", "ge", "__and__", "__or__", "__xor__"]},
    "floordiv": "floor_divide",
    "__not__": "logical_not",
    "prim::abs": "abs",
    "prim::min": "minimum",
    "prim::max": "maximum",
}
_CONVERSIONS: dict[str, type] = {"Int": int, "IntImplicit": int, "Bool": bool}
_CONVERSIONS |= {"Float": float, "FloatImplicit": float}


@handles(" ".join(_FUNCTIONS))
def known(b: AtenBuilder, first: _Plain, *others: _Plain) -> Any:
    if not is_fixed(*_flattened([first, *others])):
        return _of_sizes(b, first, *others)
    if b.operator in ("add", "mul") and any(isinstance(x, str | list) for x in (first, *others)):
        sizes = [x if isinstance(x, int | float) else len(x) for x in (first, *others)]
        check_limit(math.prod(sizes) if b.operator == "mul" else sum(sizes), MOST_ITEMS, "items")
    try:
        result = _FUNCTIONS[b.operator](first, *others)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise NetkilnError(f"cannot compute it for {first, *others}: {error}") from error
    require(not isinstance(result, int) or -(2**63) <= result < 2**63, "the result overflows int64")
    return result


def _flattened(operands: list[Any]) -> list[Any]:
    return [
        x for operand in operands for x in (operand if isinstance(operand, list) else [operand])
    ]


def _of_sizes(b: AtenBuilder, *operands: Any) -> Any:
    """Integers stay in symbols. Anything else is a number that each run computes."""
    are_whole = all(isinstance(x, int | Expression) for x in operands)
    if are_whole and b.operator in ("floordiv", "remainder"):
        require(operands[1] > 0, "a size can be divided only by a positive integer")
    elif not any(isinstance(x, list) for x in operands) and b.operator in _AT_RUN_TIME:
        return at_run_time(b, *operands)
    if b.operator in ("eq", "ne") and len(operands[0]) == len(operands[1]):
        differs = maximum(0, *(indicator(x != y) for x, y in zip(*operands, strict=True)))
        return b.number(b.constant(differs if b.operator == "ne" else 1 - differs, bool))
    if "shift" in b.operator:
        refuse(*operands)
    return _FUNCTIONS[b.operator](*operands)


@handles(" ".join(_AT_RUN_TIME))
def at_run_time(b: AtenBuilder, first: Scalar, *others: Scalar) -> Scalar:
    dtype = result_type(first, *others)
    if is_float(dtype) or b.operator in _GIVE_FLOATS:
        dtype = np.dtype(np.float64)
    tensors = [Tensor(converted(b, x, dtype)) for x in (first, *others)]
    return b.number(call(b, _AT_RUN_TIME[b.operator], tensors).value)


@handles("__range_length")
def range_length(b: AtenBuilder, start: Integer, stop: Integer, step: Integer) -> Scalar:
    if isinstance(step, int) and not (isinstance(start, Number) or isinstance(stop, Number)):
        require(step, "a range's step cannot be zero")
        return Span.between(start, stop, step).length
    shortfall = call(b, "floordiv", [call(b, "sub", [start, stop]), step])
    length: Scalar = call(b, "prim::max", [call(b, "neg", [shortfall]), 0])
    return length


@handles("__derive_index")
def range_item(b: AtenBuilder, index: Integer, start: Integer, step: Integer) -> Any:
    return call(b, "add", [start, call(b, "mul", [index, step])])


@handles("floor ceil")
def whole(b: AtenBuilder, x: Number) -> Scalar:
    rounded = c.sparing_integers(Builder.floor if b.operator == "floor" else Builder.ceil)
    return b.number(b.cast(rounded(b, x.value), np.int64))


@handles("__is__ __isnot__")
def is_same(b: AtenBuilder, lhs: Any, rhs: Any) -> bool:
    for x in lhs, rhs:
        if isinstance(x, Unavailable):
            raise NetkilnError(x.reason)
    return (lhs is rhs) == (b.operator == "__is__")


@handles("item _local_scalar_dense ScalarImplicit")
def item(b: AtenBuilder, x: Value) -> Scalar:
    return b.number(x)


@handles(" ".join(_CONVERSIONS))
def convert(b: AtenBuilder, x: Operand) -> Scalar:
    return b.number(converted(b, x, np.dtype(_CONVERSIONS[b.operator])))


@handles("prim::NumToTensor")
def to_tensor(b: Builder, x: Scalar) -> Value:
    return x.value if isinstance(x, Number) else b.constant(x)
