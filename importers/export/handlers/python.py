"""Python's arithmetic on sizes and other numbers."""

import operator
from typing import Any

from netkiln.importers.aten.arguments import Scalar
from netkiln.importers.aten.promotion import Number, converted, result_type
from netkiln.importers.aten.registry import call
from netkiln.importers.export.builder import Comparison, ExportBuilder
from netkiln.importers.export.registry import handles, handles_each
from netkiln.support import is_float
from netkiln.support.sizes import Expression, strict_equality

_ALIKE = "add", "sub", "mul", "floordiv", "neg"
_ATEN_KINDS = {
    **{f"_operator::{name}": name for name in _ALIKE},
    **{f"_operator::{n}": f"__{n.rstrip('_')}__" for n in ("and_", "or_", "lshift", "rshift")},
    "_operator::truediv": "div",
    "_operator::mod": "remainder",
    "math::trunc": "Int",
    "math::floor": "floor",
    "math::ceil": "ceil",
    "torch::sym_int": "Int",
    "torch::sym_float": "Float",
    "torch::sym_not": "__not__",
    "torch::sym_max": "prim::max",
    "torch::sym_min": "prim::min",
    "torch::sym_sqrt": "sqrt",
    "torch::_sym_sqrt": "sqrt",
}


@handles_each(_ATEN_KINDS)
def as_in_aten(kind: str, b: ExportBuilder, *operands: Scalar) -> Any:
    return call(b, kind, operands)


@handles_each({f"_operator::{name}": name for name in ("eq", "ne", "lt", "le", "gt", "ge")})
def compare(name: str, b: ExportBuilder, lhs: Scalar, rhs: Scalar) -> Any:
    result = call(b, name, [lhs, rhs])
    if isinstance(result, Number) and all(isinstance(x, int | Expression) for x in (lhs, rhs)):
        with strict_equality(False):
            return Comparison(result.value, condition=getattr(operator, name)(lhs, rhs))
    return result


@handles("_operator::pos")
def same(b: ExportBuilder, x: Scalar) -> Scalar:
    return x


@handles("_operator::pow")
def power(b: ExportBuilder, base: Scalar, exponent: Scalar) -> Any:
    """A power of integers is an integer, and a square of a size is a size."""
    if is_float(result_type(base, exponent)) or (isinstance(exponent, int) and exponent < 0):
        return call(b, "pow", [base, exponent])
    if exponent in (2, 3):
        return call(b, "mul", [base, base if exponent == 2 else power(b, base, 2)])
    return call(b, "Int", [call(b, "round", [call(b, "pow", [base, exponent])])])


@handles("torch::sym_ite")
def choose(b: ExportBuilder, condition: bool | Number, chosen: Scalar, other: Scalar) -> Scalar:
    if isinstance(condition, bool):
        return chosen if condition else other
    dtype = b.widened(b.constant(0, result_type(chosen, other))).dtype
    return b.number(b.select(condition.value, *(converted(b, x, dtype) for x in (chosen, other))))
