"""Arithmetic on tensors and sizes, and casts."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.aten.promotion import floating, promoted
from netkiln.importers.flexflow.node import Argument, Datum, Node, as_integer, as_integers
from netkiln.importers.flexflow.registry import handles
from netkiln.support import NetkilnError, is_float, require
from netkiln.support.dtypes import DTYPES
from netkiln.support.sizes import Expression

_TORCH_DTYPES = {f"torch.{dtype.name}": dtype for dtype in DTYPES.values()}


def _apply(
    b: Builder,
    operands: list[Argument],
    on_numbers: Callable[[Any, Any], Any],
    on_tensors: c.Binary,
    *,
    to_float: bool = False,
) -> Datum:
    """Sizes are Python's numbers, and follow its rules."""
    if not all(isinstance(operand, int | float | Expression) for operand in operands):
        return on_tensors(b, *promoted(b, *operands, to_float=to_float))
    try:
        result = on_numbers(*operands)
    except ArithmeticError as error:
        raise NetkilnError(f"cannot compute it for {operands}: {error}") from error
    return result if isinstance(result, float) else as_integer(result)


def _operands(node: Node) -> list[Argument]:
    return [*node.inputs, *node.arguments(2 - len(node.inputs))]


def _product(b: Builder, operands: list[Argument]) -> Datum:
    def multiply(b: Builder, lhs: Value, rhs: Value) -> Value:
        return lhs & rhs if lhs.dtype == bool else lhs * rhs

    return _apply(b, operands, operator.mul, multiply)


def _scaled(b: Builder, node: Node, term: Argument) -> Argument:
    alpha = node.assume("alpha", 1, in_doubt=any(isinstance(x, Value) for x in node.inputs))
    return term if alpha == 1 else _product(b, [term, alpha])


@handles("ADD", inputs=2, settings=("alpha", "inplace"), impostors=("logaddexp", "logaddexp2"))
@handles("SCALAR_ADD", settings=("alpha", "inplace"))
def add(b: Builder, node: Node) -> Datum:
    def total(b: Builder, lhs: Value, rhs: Value) -> Value:
        return lhs | rhs if lhs.dtype == bool else lhs + rhs

    lhs, rhs = _operands(node)
    if isinstance(lhs, tuple) and isinstance(rhs, tuple):
        return as_integers(lhs + rhs)
    return _apply(b, [lhs, _scaled(b, node, rhs)], operator.add, total)


@handles("SCALAR_SUB", settings=("reverse", "alpha", "inplace"))
def subtract(b: Builder, node: Node) -> Datum:
    """The semicolon form writes `2 - x` just like `x - 2`."""
    operands, is_named = _operands(node), node.line.stem in ("rsub", "sub_", "isub")
    has_number = not any(isinstance(field, str) for field in node.line.fields)
    if node.graph.form == "semicolon" and has_number and not is_named:
        number = node.line.fields[0]
        why = f"FlexFlow writes `{number} - x` (reverse) and `x - {number}` alike"
        node.demand("reverse", why, False)
    reverse = node.assume("reverse", node.line.stem == "rsub", in_doubt=False)
    lhs, rhs = reversed(operands) if reverse else operands
    return _apply(b, [lhs, _scaled(b, node, rhs)], operator.sub, Builder.sub)


@handles("MULTIPLY", inputs=2, settings=("inplace",))
@handles("SCALAR_MULTIPLY", settings=("inplace",), impostors=("multinomial", "multigammaln"))
def multiply(b: Builder, node: Node) -> Datum:
    return _product(b, _operands(node))


@handles("SCALAR_TRUEDIV")
def divide(b: Builder, node: Node) -> Datum:
    return _apply(b, _operands(node), operator.truediv, Builder.div, to_float=True)


@handles("SCALAR_FLOORDIV", "FLOOR_DIVIDE", inputs=None, settings=("inplace",))
def floor_divide(b: Builder, node: Node) -> Datum:
    return _apply(b, _operands(node), operator.floordiv, c.floor_divide)


@handles("POW", settings=("inplace",), impostors=("float_power", "matrix_power"))
def power(b: Builder, node: Node) -> Datum:
    def of_numbers(base: float, exponent: float) -> Any:
        float(base) ** exponent  # overflows before an integer could fill the memory
        return base**exponent

    return _apply(b, _operands(node), of_numbers, c.power)


@handles("RSQRT", settings=("inplace",))
def rsqrt(b: Builder, node: Node) -> Value:
    return c.rsqrt(b, floating(b, node.tensor()))


@handles("BATCH_MATMUL", inputs=2)
def matmul(b: Builder, node: Node) -> Value:
    return c.matmul(b, *promoted(b, node.tensor(0), node.tensor(1)))


@handles("MEAN", settings=("axis",), impostors=("nanmean", "std_mean", "var_mean"))
def mean(b: Builder, node: Node) -> Value:
    x, fields = node.tensor(), node.arguments()
    keep = bool(fields.pop()) if fields and isinstance(fields[-1], bool) else False
    axes: object = fields[0] if len(fields) == 1 else fields
    if not fields or node.is_given("axis"):
        axes = node.demand("axis", "the text drops an axis that was given by keyword", 1)
    require(is_float(x.dtype), f"a mean needs floats, not {x}")
    every = axes is None or not as_integers(axes)
    return c.mean(b, x, range(x.rank) if every else as_integers(axes), keep=keep)


@handles(
    "TO",
    impostors=("topk", "nan_to_num", "broadcast_to", "sum_to_size", "vector_norm", "histogram"),
)
def to(b: Builder, node: Node) -> Value:
    match node.line.fields:
        case [int()]:  # a device
            return node.tensor()
        case [str(name)] if name in _TORCH_DTYPES:
            return b.cast(node.tensor(), _TORCH_DTYPES[name])
    raise NetkilnError(f"expected one of {', '.join(_TORCH_DTYPES)}, not {list(node.line.fields)}")


@handles("FLOAT", impostors=("bfloat16", "cfloat", "is_floating_point"))
def to_float(b: Builder, node: Node) -> Value:
    return b.cast(node.tensor(), np.float32)


@handles("TYPE_AS", inputs=2)
def type_as(b: Builder, node: Node) -> Value:
    return b.cast(node.tensor(0), node.tensor(1).dtype)
