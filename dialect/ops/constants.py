"""Values known at compile time."""

from netkiln._specs import Array, TensorSpec
from netkiln.dialect.op import Op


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
