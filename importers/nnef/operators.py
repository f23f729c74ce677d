"""Operators and built-in functions on what is known at compile time."""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.nnef.builder import Datum, described
from netkiln.support import NetkilnError, possibly, require
from netkiln.support.limits import MOST_ITEMS, check_limit
from netkiln.support.sizes import Expression, as_size, toward_zero

# The operation that an operator stands for on tensors, by its symbol and operand count.
OPERATIONS = {
    ("+", 1): "copy",
    ("-", 1): "neg",
    ("!", 1): "not",
    ("+", 2): "add",
    ("-", 2): "sub",
    ("*", 2): "mul",
    ("/", 2): "div",
    ("^", 2): "pow",
    ("<", 2): "lt",
    ("<=", 2): "le",
    (">", 2): "gt",
    (">=", 2): "ge",
    ("==", 2): "eq",
    ("!=", 2): "ne",
    ("&&", 2): "and",
    ("||", 2): "or",
}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def apply_operator(symbol: str, *operands: Datum) -> Datum:
    match symbol, *operands:
        case "!", bool(x):
            return not x
        case "+" | "-", int() | float() | Expression() as x:
            return -x if symbol == "-" else x
        case "&&" | "||", bool(lhs), bool(rhs):
            return lhs and rhs if symbol == "&&" else lhs or rhs
        case "==" | "!=", lhs, rhs:
            return (lhs == rhs) == (symbol == "==")
        case "in", item, list(items):
            return item in items
        case "+" | "*", list() | str() as sequence, other:
            return _extended(symbol, sequence, other)
        case _, lhs, rhs if symbol not in ("&&", "||", "in") and all(map(_is_number, operands)):
            return _arithmetic(symbol, cast(float, lhs), cast(float, rhs))
    raise NetkilnError(f"it does not apply to {' and '.join(map(described, operands))}")


def _is_number(datum: Datum) -> bool:
    return isinstance(datum, int | float | Expression)


def _extended(symbol: str, sequence: Any, other: Any) -> Datum:
    joins = symbol == "+"
    fits = type(other) is (type(sequence) if joins else int)
    require(fits, f"it does not apply to {described(sequence)} and {described(other)}")
    length = len(sequence) + len(other) if joins else len(sequence) * other
    check_limit(abs(length), MOST_ITEMS, "items of an array")
    extended: Datum = _EXACT[symbol](sequence, other if joins or sequence else 0)
    return extended


def _arithmetic(symbol: str, lhs: float, rhs: float) -> Datum:
    if symbol in _COMPARISONS:
        return bool(_COMPARISONS[symbol](lhs, rhs))
    if isinstance(lhs, int | Expression) and isinstance(rhs, int | Expression):
        result = _integer_arithmetic(symbol, lhs, rhs)
        require(possibly(abs(result) <= 1 << 64), "the result overflows")
        return result
    with np.errstate(all="ignore"):
        function = {**_EXACT, "/": operator.truediv, "^": operator.pow}[symbol]
        return float(function(np.float64(lhs), np.float64(rhs)))


def _integer_arithmetic(symbol: str, lhs: int, rhs: int) -> int:
    """Quotients round toward zero."""
    if symbol == "/":
        require(rhs != 0, "division by zero")
        return toward_zero(lhs, rhs)
    if symbol == "^":
        require(lhs or rhs >= 0, "division by zero")
        require(abs(lhs) <= 1 or rhs <= 64, "the result overflows")
        return int(lhs**rhs)
    return as_size(_EXACT[symbol](lhs, rhs))


def _sequence(datum: Datum) -> "list[Datum] | str":
    if not isinstance(datum, list | str):
        raise NetkilnError(f"expected an array or a string, not {described(datum)}")
    return datum


def item_of(sequence: Datum, index: int) -> Datum:
    items = _sequence(sequence)
    require(0 <= index < len(items), f"an array of {len(items)} has no item {index}")
    return items[index]


def items_of(sequence: Datum, start: int | None = None, stop: int | None = None) -> Datum:
    items = _sequence(sequence)
    inside = all(0 <= end <= len(items) for end in (start, stop) if end is not None)
    require(inside, f"the range {start or 0}:{stop or ''} is outside an array of {len(items)}")
    return items[start:stop]


def _converting(kind: Callable[[Any], Datum]) -> Callable[[Datum], Datum]:
    def convert(datum: Datum) -> Datum:
        require(not isinstance(datum, Value | list), f"cannot convert {described(datum)}; use cast")
        try:
            return kind(datum)
        except (ValueError, OverflowError):
            raise NetkilnError(f"cannot convert {described(datum)}") from None

    return convert


BUILTINS: dict[str, Callable[[Datum], Datum]] = {
    "length_of": lambda sequence: len(_sequence(sequence)),
    "range_of": lambda sequence: list(range(len(_sequence(sequence)))),
    "shape_of": lambda x: list(x.shape) if isinstance(x, Value) else [],
    "integer": _converting(int),
    "scalar": _converting(float),
    "logical": _converting(bool),
    "string": _converting(lambda x: str(x).lower() if isinstance(x, bool) else str(x)),
}
