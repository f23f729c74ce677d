"""What a handler builds with."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.importers.branching import BranchingBuilder


class NetBuilder(BranchingBuilder):
    is_initializing = True  # the init net runs once, and the predict net for each call
    _runs: Value | None = None

    def runs(self) -> Value:
        """How many runs came before this one."""
        if self._runs is None:
            self._runs = self.emit(ops.State(self.constant(0, np.uint32), "runs"))
        return self._runs

    def updates(self) -> list[Value]:
        return [] if self._runs is None else [self.emit(ops.Update(self._runs, self._runs + 1))]
