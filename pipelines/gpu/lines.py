"""Kernels in which a team of threads works along one line of a tensor: reductions and norms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div, ravel, unravel
from netkiln.pipelines.emit.kernel import Grid
from netkiln.pipelines.emit.register import Index, Register, combine, where
from netkiln.pipelines.emit.summation import summing
from netkiln.pipelines.formulas import singles
from netkiln.pipelines.gpu.memory import Buffer, all_of, below, clamped
from netkiln.pipelines.gpu.output import Output
from netkiln.pipelines.gpu.workgroup import GpuKernel, Team, thread_id


class Line(NamedTuple):
    """The elements `input[outer, :, inner]`."""

    input: Buffer
    outer: Index
    inner: Index
    exists: Register | None  # None if it does for every team
    team: Team

    def reduce(
        self, kind: Reduction, terms: Callable[[Register], Sequence[Register]], count: int = 1
    ) -> list[Register]:
        """Combines each of the `count` terms that an element gives, over the line."""
        neutral = Register.constant(identity(kind, self.input.dtype), self.input.dtype)
        totals = [neutral] * count
        for step in summing(self._steps, totals, terms=int(kind == "sum")):
            _, x, exists = self._element(step)
            for at, term in enumerate(terms(x)):
                term = term if exists is None else where(exists, term, neutral)
                totals[at] = combine(kind, totals[at], term)
        return self.team.all_reduce(kind, totals)

    def map_into(self, output: Output, function: Callable[[Register], Register]) -> None:
        for step in loop(self._steps):
            position, x, exists = self._element(step)
            number = ravel([self.outer, position, self.inner], self.input.shape)
            output.store_element(number, function(x), all_of(self.exists, exists))

    @property
    def _steps(self) -> int:
        return ceil_div(self.input.shape[1], self.team.size)

    def _element(self, step: Index) -> tuple[Index, Register, Register | None]:
        place = step * self.team.size + self.team.member, self.input.shape[1], self.team.size
        position = clamped(*place)
        (x,) = self.input.load(self.input[self.outer, position, self.inner])
        return position, x, below(*place)


@dataclass(frozen=True)
class LineKernel(GpuKernel):
    """`input` is [outer, line, inner]. Neighbouring threads read neighbouring elements."""

    outer: int
    inner: int
    team_size: int

    @property
    def _teams(self) -> int:
        return self.threads // self.team_size

    @property
    def jobs(self) -> Grid:
        return (ceil_div(self.outer * self.inner, self._teams),)

    def line(self, job: Index, input: Buffer) -> Line:
        stride = 1 if self.inner == 1 else self._teams
        team = thread_id() // self.team_size if self.inner == 1 else thread_id() % self._teams
        number = job * self._teams + team, self.outer * self.inner, self._teams
        outer, inner = unravel(clamped(*number), (self.outer, self.inner))
        return Line(input, outer, inner, below(*number), Team(self.team_size, stride, self.threads))


@dataclass(frozen=True)
class ReduceKernel(LineKernel):
    """Each thread combines every nth element, the team its totals, and one stores the epilogue."""

    kind: Reduction

    @property
    def name(self) -> str:
        return f"reduce_{self.kind}"

    def emit(self, job: Index, *, input: Buffer, output: Output) -> None:
        line = self.line(job, input)
        (total,) = line.reduce(self.kind, lambda x: [x])
        is_wanted = all_of(line.exists, line.team.member.equals(0))
        output.store_element(line.outer * self.inner + line.inner, total, is_wanted)


@dataclass(frozen=True)
class SoftmaxKernel(LineKernel):
    """peak = max(x);  total = sum(exp(x - peak));  store epilogue(exp(x - peak) / total)"""

    name = "softmax"

    def emit(self, job: Index, *, input: Buffer, output: Output) -> None:
        line = self.line(job, input)
        (peak,) = line.reduce("max", lambda x: [x])
        (total,) = line.reduce("sum", lambda x: [singles.exp(x - peak)])
        scale = 1 / total
        line.map_into(output, lambda x: singles.exp(x - peak) * scale)


@dataclass(frozen=True)
class LayerNormKernel(LineKernel):
    """The corrected two-pass variance, as in cpu/rows.py. A team shares each pass."""

    epsilon: float

    name = "layer_norm"

    def emit(self, job: Index, *, input: Buffer, output: Output) -> None:
        line, length = self.line(job, input), input.shape[1]
        estimate = line.reduce("sum", lambda x: [x])[0] / length
        moments = line.reduce("sum", lambda x: [offset := x - estimate, offset * offset], 2)
        correction, square = (moment / length for moment in moments)
        scale = singles.inverse_deviation(correction, square, self.epsilon)
        line.map_into(output, lambda x: (x - estimate - correction) * scale)
