"""Values that last from one run to the next."""

import numpy as np

from netkiln.artifact.record import DEFAULT_SEED
from netkiln.dialect.op import Op
from netkiln.dialect.value import Value
from netkiln.support import Array, TensorSpec, require


class State(Op):
    """What the last run's `update` stored, or the constant `initial` in a first run."""

    initial: Value
    name: str

    @property
    def is_foldable(self) -> bool:
        return False

    def infer(self) -> TensorSpec:
        require(self.initial.constant is not None, "the initial state must be a constant")
        return self.initial.spec

    def evaluate(self, initial: Array) -> Array:
        return initial


class Update(Op):
    """Stores `value` as a `state` for the next run, if this run succeeds.

    The function returns it after all other results, which keeps it alive.
    """

    state: Value
    value: Value

    def infer(self) -> TensorSpec:
        state, value = self.state, self.value
        require(isinstance(state.producer, State), "only a state can be updated")
        require(state.spec == value.spec, f"cannot replace {state} by {value}")
        return state.spec

    def evaluate(self, state: Array, value: Array) -> Array:
        return value


class Seed(Op):
    """The uint64 from which a run derives its random numbers.

    A first run has the session's seed, and each run that succeeds leaves another for the next.
    """

    def infer(self) -> TensorSpec:
        return TensorSpec((), np.uint64)

    def evaluate(self) -> Array:
        return np.array(DEFAULT_SEED, np.uint64)
