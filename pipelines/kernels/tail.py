"""The elementwise ops that a kernel applies to its results while they are in registers."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from netkiln._mlir import ir
from netkiln._specs import DType
from netkiln.dialect import Value, ops
from netkiln.pipelines.formulas import formula_of
from netkiln.pipelines.kernels.memory import Buffer, Lanes, Pointer
from netkiln.pipelines.scalar import Index, Scalar


@dataclass(frozen=True)
class Computed:
    """What the kernel itself computes."""


@dataclass(frozen=True)
class Read:
    operand: int


@dataclass(frozen=True)
class Literal:
    number: float
    dtype: DType
    spelling: str  # tells -0.0 from 0.0


@dataclass(frozen=True)
class Apply:
    op: Hashable
    earlier_steps: tuple[int, ...]
    formula: Callable[..., Scalar] = field(compare=False)


Step: TypeAlias = Computed | Read | Literal | Apply


@dataclass(frozen=True)
class Tail:
    """A straight line of steps, of which the last gives the result."""

    steps: tuple[Step, ...] = (Computed(),)

    @classmethod
    def leading_to(
        cls, result: Value, computed: Value | None, fused: Container[ir.Value]
    ) -> tuple[Self, list[Value]]:
        """The tail that spans the `fused` values, and the operands that it reads."""
        steps: dict[ir.Value, Step] = {}
        operands: list[Value] = []

        def step_for(value: Value) -> Step:
            op = value.producer
            if computed is not None and value.handle == computed.handle:
                return Computed()
            if value.handle in fused and isinstance(op, ops.Elementwise):
                attributes = (repr(getattr(op, field.name)) for field in op.attribute_fields)
                earlier = tuple(map(position_of, op.operands.values()))
                return Apply((op.mnemonic, *attributes), earlier, formula_of(op))
            if value.size == 1 and value.constant is not None:
                return Literal(number := value.constant.item(), value.dtype, repr(number))
            operands.append(value)
            return Read(len(operands) - 1)

        def position_of(value: Value) -> int:
            if value.handle not in steps:
                steps[value.handle] = step_for(value)
            return list(steps).index(value.handle)

        position_of(result)
        return cls(tuple(steps.values())), operands

    @property
    def length(self) -> int:
        return sum(isinstance(step, Apply) for step in self.steps)


@dataclass(frozen=True)
class Output:
    """A kernel's result as rows of channels, behind its tail."""

    tail: Tail
    operands: Sequence[Buffer]
    destination: Buffer

    def __getitem__(self, row: Index) -> "OutputRow":
        return OutputRow(self, [x.row(row) for x in self.operands], self.destination.row(row))


@dataclass(frozen=True)
class OutputRow:
    output: Output
    operands: Sequence[Pointer]
    destination: Pointer

    def store(self, channel: Index, lanes: Lanes, computed: Scalar | None) -> None:
        values: list[Scalar] = []
        for step in self.output.tail.steps:
            match step:
                case Computed():
                    assert computed is not None
                    values.append(computed)
                case Literal(number, dtype):
                    values.append(Scalar.constant(number, dtype).splat(lanes.width))
                case Read(operand) if self.output.operands[operand].strides[-1]:
                    values.append((self.operands[operand] + channel).load(lanes))
                case Read(operand):
                    values.append(self.operands[operand].element().splat(lanes.width))
                case Apply(_, earlier_steps, formula):
                    values.append(formula(*(values[earlier] for earlier in earlier_steps)))
        (self.destination + channel).store(lanes, values[-1])
