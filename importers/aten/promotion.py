"""PyTorch's rules for the type in which mixed operands meet."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.support import DType, Kind, NetkilnError, is_float, kind_of
from netkiln.support.dtypes import promote_types
from netkiln.support.sizes import Expression

_FLOAT = np.dtype(np.float32)
_CATEGORIES = {Kind.BOOLEAN: 0, Kind.UNSIGNED: 1, Kind.SIGNED: 1, Kind.FLOAT: 2}


@dataclass(frozen=True, eq=False)
class Number:
    """A Python number that is known only at run time."""

    value: Value
    below: int | None = None  # if it is known to lie in `range(below)`, as a loop's counter does

    def __repr__(self) -> str:
        return "a number computed from a tensor"


def result_type(*operands: object) -> DType:
    """Of the operands in the highest category, only the most tensor-like decide the width."""
    ranked = [
        (_CATEGORIES[kind_of(dtype)], weight, dtype) for weight, dtype in map(_type, operands)
    ]
    top = max(entry[:2] for entry in ranked)
    return functools.reduce(promote_types, (entry[2] for entry in ranked if entry[:2] == top))


def promoted(b: Builder, *operands: object, to_float: bool = False) -> list[Value]:
    dtype = result_type(*operands)
    return [
        converted(b, x, _FLOAT if to_float and not is_float(dtype) else dtype) for x in operands
    ]


def converted(b: Builder, operand: object, dtype: DType) -> Value:
    """A tensor or a number as a tensor of this type."""
    value: Any = operand.value if isinstance(operand, Number) else operand
    return b.cast(value if isinstance(value, Value) else b.constant(value), dtype)


def floating(b: Builder, x: object) -> Value:
    return promoted(b, x, to_float=True)[0]


def _type(operand: object) -> tuple[int, DType]:
    match operand:
        case Value():
            return 2 if operand.rank else 1, operand.dtype
        case Number(value):
            return 0, _FLOAT if is_float(value.dtype) else value.dtype
        case Expression():
            return 0, np.dtype(np.int64)
        case float():
            return 0, _FLOAT
        case int() if -(2**63) <= operand < 2**63:
            return 0, np.array(operand).dtype
    raise NetkilnError(f"expected a tensor or a number, not {operand!r:.80}")
