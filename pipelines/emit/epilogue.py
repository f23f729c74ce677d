"""The elementwise ops that a kernel applies to its results while they are in registers."""

import operator
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import ir
from netkiln.pipelines.emit.register import Register
from netkiln.support import DType

Formula: TypeAlias = Callable[..., Register]

_CHEAP = frozenset(
    op.mnemonic for op in (ops.Add, ops.Cast, ops.Clamp, ops.Mul, ops.Round, ops.Sub)
)
_LONGEST_SHORT_EPILOGUE = 5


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
    formula: Formula = field(compare=False)


Step: TypeAlias = Computed | Read | Literal | Apply


@dataclass(frozen=True)
class Epilogue:
    """A straight line of steps, of which the last gives the result."""

    steps: tuple[Step, ...] = (Computed(),)

    @classmethod
    def leading_to(
        cls,
        result: Value,
        computed: Value | None,
        fused: Container[ir.Value],
        formula_of: Callable[[ops.Elementwise], Formula],
    ) -> tuple[Self, list[Value]]:
        """The epilogue that spans the `fused` values, and the operands that it reads."""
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
            if value.size == 1 and value.is_symbolic and value.as_sizes:
                return Literal(size := value.as_sizes[0], value.dtype, str(size))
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
        return len(applied) <= _LONGEST_SHORT_EPILOGUE and _CHEAP.issuperset(applied)

    def after_adding(self, operand: int) -> Self:
        """The epilogue that adds an operand first."""

        def later(step: Step) -> Step:
            match step:
                case Computed():
                    return Apply((ops.Add.mnemonic,), (0, 1), operator.add)
                case Apply(_, earlier_steps):
                    return replace(step, earlier_steps=tuple(n + 2 for n in earlier_steps))
            return step

        return replace(self, steps=(Computed(), Read(operand), *map(later, self.steps)))

    def without_first_addend(self) -> tuple[Self, int] | None:
        """If it starts by adding an operand, such as a bias: the rest, and that operand."""
        steps, computed = self.steps, self.steps.index(Computed())
        readers = [s for s in steps if isinstance(s, Apply) and computed in s.earlier_steps]
        match readers:
            case [Apply((ops.Add.mnemonic,), (first, second)) as add] if first == computed:
                if isinstance(addend := steps[second], Read):
                    rest = (Computed() if step is add else step for step in steps)
                    return replace(self, steps=tuple(rest)), addend.operand
        return None

    def apply(
        self, computed: Register | None, read: Callable[[int], Register], lanes: int | None = None
    ) -> Register:
        """Emits the steps for one element, or for a vector of `lanes`."""
        values: list[Register] = []
        for step in self.steps:
            match step:
                case Computed():
                    assert computed is not None
                    values.append(computed)
                case Literal(number, dtype):
                    literal = Register.constant(number, dtype)
                    values.append(literal.splat(lanes) if lanes else literal)
                case Read(operand):
                    values.append(read(operand))
                case Apply(_, earlier_steps, formula):
                    values.append(formula(*(values[earlier] for earlier in earlier_steps)))
        return values[-1]
