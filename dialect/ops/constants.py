"""Values known at compile time."""

from netkiln.dialect.op import Op
from netkiln.support import Array, TensorSpec


class Constant(Op):
    """A small tensor, written in the IR."""

    value: Array

    def infer(self) -> TensorSpec:
        return TensorSpec.of(self.value)


class Weight(Op):
    """A large tensor, kept under `name` in the program's table of weights."""

    name: str
    type: TensorSpec

    def infer(self) -> TensorSpec:
        return self.type
