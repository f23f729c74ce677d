"""PyTorch's rules for the type in which mixed operands meet."""

import functools

import numpy as np

from netkiln._errors import NetkilnError
from netkiln._specs import DType
from netkiln.dialect import Builder, Value
from netkiln.importers.fx.node import Argument

_FLOAT = np.dtype(np.float32)
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}


def promoted(b: Builder, *operands: Argument, to_float: bool = False) -> list[Value]:
    """Of the operands in the highest category, only the most tensor-like decide the width."""
    ranked = [(_CATEGORIES[dtype.kind], weight, dtype) for weight, dtype in map(_type, operands)]
    top = max(entry[:2] for entry in ranked)
    dtype = functools.reduce(np.promote_types, (entry[2] for entry in ranked if entry[:2] == top))
    if to_float and dtype.kind != "f":
        dtype = _FLOAT
    return [b.cast(x if isinstance(x, Value) else b.constant(np.array(x)), dtype) for x in operands]


def floating(b: Builder, x: Value) -> Value:
    return promoted(b, x, to_float=True)[0]


def _type(operand: Argument) -> tuple[int, DType]:
    if isinstance(operand, Value):
        return 2 if operand.rank else 1, operand.dtype
    if isinstance(operand, float):
        return 0, _FLOAT
    if isinstance(operand, int) and abs(operand) < 2**63:
        return 0, np.array(operand).dtype
    raise NetkilnError(f"expected a tensor or a number, not {operand!r:.80}")
