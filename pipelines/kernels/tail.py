"""The elementwise ops that a kernel applies to its results while they are in registers."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from netkiln._mlir import ir
from netkiln._specs import DType
from netkiln.dialect import Value, ops
from netkiln.pipelines.kernels.functions import vector_formula
from netkiln.pipelines.kernels.memory import CACHE_LINE, Buffer, Lanes, Pointer
from netkiln.pipelines.scalar import Index, Scalar

_CHEAP = frozenset(
    op.mnemonic for op in (ops.Add, ops.Cast, ops.Clamp, ops.Mul, ops.Round, ops.Sub)
)
_LONGEST_SHORT_TAIL = 5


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
    op: tuple[str, ...]  # its mnemonic and attributes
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
                return Apply((op.mnemonic, *attributes), earlier, vector_formula(op))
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
    def is_short(self) -> bool:
        """Whether it takes few instructions and fewer registers."""
        applied = [step.op[0] for step in self.steps if isinstance(step, Apply)]
        return len(applied) <= _LONGEST_SHORT_TAIL and _CHEAP.issuperset(applied)


@dataclass(frozen=True)
class Output:
    """A kernel's result as rows of channels, behind its tail."""

    tail: Tail
    operands: Sequence[Buffer]
    destination_of: Callable[[Index], Pointer]
    bias_step: int | None = None  # which the kernel has done already

    def __getitem__(self, row: Index) -> "OutputRow":
        return OutputRow(self, [x.row(row) for x in self.operands], self.destination_of(row))

    def without_bias(self) -> tuple["Output", Pointer | None]:
        """If the tail starts by adding a vector to each row, the sums may as well start from it."""
        steps, computed = self.tail.steps, self.tail.steps.index(Computed())
        readers = [s for s in steps if isinstance(s, Apply) and computed in s.earlier_steps]
        match readers:
            case [Apply((ops.Add.mnemonic,), (first, second)) as add] if first == computed:
                bias = self.operands[x.operand] if isinstance(x := steps[second], Read) else None
                if bias and bias.strides[-1] and not any(bias.strides[:-1]):
                    return replace(self, bias_step=steps.index(add)), bias.start
        return self, None


@dataclass(frozen=True)
class OutputRow:
    output: Output
    operands: Sequence[Pointer]
    destination: Pointer

    def prefetch(self, channel: Index, count: int) -> None:
        pairs = zip(self.operands, self.output.operands, strict=True)
        streamed = [pointer for pointer, buffer in pairs if all(buffer.strides)]
        for pointer in (*streamed, self.destination):
            for line in range(0, count, CACHE_LINE // pointer.dtype.itemsize):
                (pointer + channel + line).prefetch()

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
                case Apply(_, earlier_steps) if len(values) == self.output.bias_step:
                    values.append(values[earlier_steps[0]])
                case Apply(_, earlier_steps, formula):
                    values.append(formula(*(values[earlier] for earlier in earlier_steps)))
        (self.destination + channel).store(lanes, values[-1])
