"""What the operators that only an exported program has build with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.arguments import Operand
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, converted
from netkiln.importers.export.layouts import Layouts
from netkiln.importers.walk import Walk
from netkiln.support import Array, require


@dataclass(frozen=True, eq=False)
class Comparison(Number):
    """Of two sizes. To require it tells the compiler more, and reads better, than its value."""

    condition: object = True


class ExportBuilder(AtenBuilder):
    def __init__(self, weights: dict[str, Array], walk: Walk, symbols: Mapping[str, int]) -> None:
        super().__init__(weights, walk)
        self.layouts = Layouts(symbols)
        # It passes through the check of each assertion, and the results depend on it.
        self._token = self.constant(True)

    def insist(self, holds: Operand, message: str) -> None:
        if isinstance(holds, Comparison):
            require(holds.condition, message)
        else:
            condition = self.reshape(converted(self, holds, np.dtype(bool)), ())
            self._token = self.check(self._token, condition, message)

    def if_assertions_hold(self, x: Value) -> Value:
        return self.check(x, self._token, "an assertion fails")

    @contextmanager
    def own_assertions(self) -> Iterator[None]:
        """Around a branch or a loop's body, whose values cannot be used outside it."""
        outer, self._token = self._token, self.constant(True)
        try:
            yield
        finally:
            self._token = outer
