"""Kernels that work on one row at a time."""

import math
from dataclasses import dataclass

from netkiln.dialect.ops.reductions import Reduction, identity
from netkiln.pipelines.cpu.functions import combine_lanes, exp
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES, Buffer, Lanes, vectors
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, combine, fma, where
from netkiln.pipelines.formulas.singles import inverse_deviation
from netkiln.support import provably
from netkiln.support.sizes import most


@dataclass(frozen=True)
class RowKernel(Kernel):
    """A job is a row. Each pass over it is a loop of vectors."""

    rows: int
    channels: int
    width: int

    @property
    def jobs(self) -> Grid:
        return (self.rows,)

    def filled(self, number: float) -> list[Register]:
        return [Register.constant(number, F32).splat(self.width)]


@dataclass(frozen=True)
class MapKernel(RowKernel):
    """Nothing but an epilogue: for each vector of the row, store epilogue()."""

    name = "map"

    def emit(self, row: Index, *, output: Output) -> None:
        destination = output[row]
        for channel, lanes in vectors(self.channels, self.width):
            destination.store(channel, lanes, None)


@dataclass(frozen=True)
class LayerNormKernel(RowKernel):
    """The corrected two-pass variance, which also finds what rounding took from the mean.

    estimate = mean(x)
    correction, square = mean(x - estimate), mean((x - estimate)²)
    store epilogue((x - estimate - correction) / sqrt(square - correction² + epsilon))
    """

    epsilon: float

    name = "layer_norm"

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        total, moments, destination = self.filled(0), self.filled(0) * 2, output[row]
        for channel, lanes in vectors(self.channels, self.width, sums=total):
            total[0] += input[row, channel].load(lanes)
        estimate = self._mean(total[0]).splat(self.width)
        for channel, lanes in vectors(self.channels, self.width, sums=moments):
            offset = lanes.used_of(input[row, channel].load(lanes) - estimate, 0)
            moments[:] = moments[0] + offset, fma(offset, offset, moments[1])
        correction, square = map(self._mean, moments)
        scale = inverse_deviation(correction, square, self.epsilon).splat(self.width)
        rest = correction.splat(self.width)
        for channel, lanes in vectors(self.channels, self.width):
            offset = input[row, channel].load(lanes) - estimate - rest
            destination.store(channel, lanes, offset * scale)

    def _mean(self, sums: Register) -> Register:
        return combine_lanes("add", sums) / self.channels


@dataclass(frozen=True)
class SoftmaxKernel(RowKernel):
    """The three-pass softmax.

    peak = max(x)
    powers = exp(x - peak), kept in scratch memory if they are sure to fit;  total = sum(powers)
    store epilogue(powers / total)
    """

    name = "softmax"

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        largest, total, destination = self.filled(-math.inf), self.filled(0), output[row]
        fits = provably(self.channels <= SCRATCH_BYTES // 4)
        powers = Buffer.scratch((most(self.channels) + self.width,), F32) if fits else None
        for channel, lanes in vectors(self.channels, self.width, carrying=largest):
            largest[0] = larger(
                largest[0], lanes.used_of(input[row, channel].load(lanes), -math.inf)
            )
        peak = combine_lanes("maximumf", largest[0]).splat(self.width)
        for channel, lanes in vectors(self.channels, self.width, sums=total):
            power = exp(input[row, channel].load(lanes) - peak)
            if powers:
                powers[channel].store(lanes.whole(), power)
            total[0] += lanes.used_of(power, 0)
        scale = total[0].like(1) / combine_lanes("add", total[0]).splat(self.width)
        for channel, lanes in vectors(self.channels, self.width):
            if powers:
                power = powers[channel].load(lanes.whole())
            else:
                power = exp(input[row, channel].load(lanes) - peak)
            destination.store(channel, lanes, power * scale)


@dataclass(frozen=True)
class RmsNormKernel(RowKernel):
    """store epilogue(x / sqrt(mean(x²) + epsilon))"""

    epsilon: float

    name = "rms_norm"

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        squares, destination = self.filled(0), output[row]
        for channel, lanes in vectors(self.channels, self.width, sums=squares):
            x = input[row, channel].load(lanes)
            squares[0] = fma(x, x, squares[0])
        square = combine_lanes("add", squares[0]) / self.channels
        scale = inverse_deviation(square.like(0), square, self.epsilon).splat(self.width)
        for channel, lanes in vectors(self.channels, self.width):
            destination.store(channel, lanes, input[row, channel].load(lanes) * scale)


@dataclass(frozen=True)
class RowReductionKernel(RowKernel):
    """store epilogue(the sum or an extreme of x), as a row of one element"""

    kind: Reduction

    @property
    def name(self) -> str:
        return f"row_{self.kind}"

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        total = self.filled(neutral := identity(self.kind, F32))
        blocked = total if self.kind == "sum" else None
        for channel, lanes in vectors(self.channels, self.width, carrying=total, sums=blocked):
            x = lanes.used_of(input[row, channel].load(lanes), neutral)
            total[0] = combine(self.kind, total[0], x)
        across = {"sum": "add", "product": "mul", "max": "maximumf", "min": "minimumf"}[self.kind]
        output[row].store(0, Lanes.full(1), combine_lanes(across, total[0]).splat(1))


def larger(known: Register, new: Register) -> Register:
    """Passes over a new NaN, and so takes one instruction."""
    return where(new > known, new, known)
