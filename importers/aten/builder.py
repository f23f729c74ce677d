"""What a handler builds with."""

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.promotion import Number
from netkiln.importers.branching import BranchingBuilder
from netkiln.importers.walk import Walk
from netkiln.support import Array, Kind, is_integer, kind_of, require


class AtenBuilder(BranchingBuilder):
    operator: str  # what the handler in progress was called for, without `aten::`

    def __init__(self, weights: dict[str, Array], walk: Walk) -> None:
        super().__init__(weights)
        self.walk = walk

    def number(self, x: Value) -> bool | int | float | Number:
        """The only element of a tensor."""
        require(x.size == 1, f"{x} is not one number")
        if x.constant is not None:
            return x.constant.item()  # type: ignore[no-any-return]
        if x.is_symbolic and is_integer(x.dtype):
            return self.known_sizes(x)[0]
        wide = {Kind.FLOAT: np.float64, Kind.BOOLEAN: np.bool_}.get(kind_of(x.dtype), np.int64)
        return Number(self.cast(self.reshape(x, ()), wide))
