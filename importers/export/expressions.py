"""Sizes as the file writes them. They are parsed, and never evaluated by Python."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping

from netkiln.importers.export.graph import Extent
from netkiln.support import NetkilnError, is_fixed, maximum, minimum, possibly, require
from netkiln.support.sizes import symbol

_MOST_POWER = 8


class UnreadableError(NetkilnError):
    """It is no arithmetic on integers, or has a name without a known value."""


def _dividing(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def divide(dividend: int, divisor: int) -> int:
        require(possibly(divisor != 0), "a size is divided by zero")
        return function(dividend, divisor)

    return divide


def _power(base: int, exponent: int) -> int:
    if not (is_fixed(exponent) and 0 <= exponent <= _MOST_POWER):
        raise UnreadableError(f"cannot raise a size to the power {exponent}")
    return math.prod([base] * exponent)


_FUNCTIONS: dict[object, Callable[[int, int], int]] = {
    **dict.fromkeys((ast.Add, "Add"), operator.add),
    **dict.fromkeys((ast.Mult, "Mul"), operator.mul),
    **dict.fromkeys((ast.FloorDiv, "FloorDiv", "CleanDiv"), _dividing(operator.floordiv)),
    **dict.fromkeys((ast.Mod, "Mod", "PythonMod"), _dividing(operator.mod)),
    **dict.fromkeys((ast.Pow, "Pow", "PowByNatural"), _power),
    **dict.fromkeys(("min", "Min"), minimum),
    **dict.fromkeys(("max", "Max"), maximum),
    ast.Sub: operator.sub,
}


def syntax_of(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise UnreadableError(f"{text!r:.80} is no expression") from error


def size_of(extent: Extent, values: Mapping[str, int] | None = None) -> int:
    """Of SymPy's `srepr` or of infix text. Without `values`, it is in the file's own symbols."""
    return extent if isinstance(extent, int) else _size(syntax_of(extent), values)


def _size(node: ast.expr, values: Mapping[str, int] | None) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand, values)
        case ast.Call(ast.Name("Integer"), [operand]):
            return _size(operand, values)
        case ast.BinOp(lhs, how, rhs) if type(how) in _FUNCTIONS:
            return _FUNCTIONS[type(how)](_size(lhs, values), _size(rhs, values))
        case ast.Call(callee, [_, *_] as operands) if ast.unparse(callee) in _FUNCTIONS:
            sizes = (_size(operand, values) for operand in operands)
            return functools.reduce(_FUNCTIONS[ast.unparse(callee)], sizes)
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name.isidentifier():
            return symbol(name) if values is None else _size(ast.Name(name), values)
    if values is None or (text := ast.unparse(node)) not in values:
        raise UnreadableError(f"cannot compute the size {ast.unparse(node)!r:.80}")
    return values[text]
