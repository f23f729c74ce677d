"""What a handler builds with."""

import numpy as np

from netkiln.dialect import Builder, Value, ops
from netkiln.importers.aten.promotion import Number
from netkiln.importers.walk import Walk
from netkiln.support import Array, Kind, is_integer, kind_of, provably, require


class AtenBuilder(Builder):
    operator: str  # what the handler in progress was called for, without `aten::`

    def __init__(self, weights: dict[str, Array], walk: Walk) -> None:
        super().__init__(weights)
        self.walk = walk

    def number(self, x: Value) -> bool | int | float | Number:
        """The only element of a tensor."""
        require(x.size == 1, f"{x} is not one number")
        x = origin(x)
        if x.constant is not None:
            return x.constant.item()  # type: ignore[no-any-return]
        if x.is_symbolic and is_integer(x.dtype):
            return self.known_sizes(x)[0]
        return Number(self.widened(self.reshape(x, ())))

    def widened(self, x: Value) -> Value:
        """To the type of Python's numbers."""
        wide = {Kind.FLOAT: np.float64, Kind.BOOLEAN: np.bool_}.get(kind_of(x.dtype), np.int64)
        return self.cast(x, wide)


def origin(x: Value) -> Value:
    """Of one number that may have been taken from the front of a concatenation."""
    match x.producer:
        case ops.Reshape(source):
            return origin(source)
        case ops.Slice(source, (0,)) if isinstance(joined := source.producer, ops.Concat):
            return origin(joined.lhs) if provably(joined.lhs.size == 1) else x
    return x
