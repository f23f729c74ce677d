"""The steps of a sum of products that only Arm has instructions for."""

from collections.abc import Sequence
from dataclasses import dataclass

from netkiln.pipelines.cpu.dots import BfloatDot, ByteDot, IntrinsicDot, call_intrinsic
from netkiln.pipelines.cpu.memory import Lanes, Pointer
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import I16, Register, shuffled

_HALVES = 8  # in a register
_LONG_TEMPORARIES = 6


@dataclass(frozen=True)
class LongFloatDot(IntrinsicDot):
    """Of float16 inputs and weights. Arm's instruction reads the lower half of each register."""

    def repeated(self, run: Register, step: int, width: int) -> Register:
        return super().repeated(run, step, 2 * width)

    def operand(self, factor: Register) -> Register:
        (lanes,) = factor.handle.type.shape
        return shuffled(factor, factor, [at if at < lanes else -1 for at in range(_HALVES)])


@dataclass(frozen=True)
class LongByteDot(ByteDot):
    """For Arm without a dot product. Two byte products fit in 16 bits, if no weight is -128.

    pairs[8] = smull(inputs, weights) + smull(the next step's inputs and weights)
    sums[4] += saddlp(pairs)
    """

    pair_sum: str
    kr = 2

    def registers(self, mr: int, vectors: int) -> int:
        return mr * vectors + mr + 2 * vectors + _LONG_TEMPORARIES

    def steps(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer],
        weights: Sequence[Pointer],
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        runs = [row.load(Lanes.full(len(weights) * self.kr)) for row in inputs]
        for steps in zip(range(0, len(weights), 2), range(1, len(weights), 2), strict=True):
            factors = [[self.weights(weights[step], lanes) for step in steps] for lanes in block]
            for row, run in enumerate(runs):
                both = [self.repeated(run, step, block[0].width) for step in steps]
                for at, of_lanes in enumerate(factors, row * len(block)):
                    first, second = map(self._products, both, of_lanes)
                    sums[at] += call_intrinsic(self.pair_sum, sums[at], first + second)

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return sums + call_intrinsic(self.pair_sum, sums, self._products(inputs, weights))

    def _products(self, inputs: Register, weights: Register) -> Register:
        like = Register.constant(0, I16).splat(*inputs.handle.type.shape)
        return call_intrinsic(self.intrinsic, like, inputs, weights)


@dataclass(frozen=True)
class MatrixDot(IntrinsicDot):
    """Arm's product of two rows by two channels, which does twice the work of its dot product.

    A register of sums is a 2x2 matrix, so two hold a vector of channels for a pair of rows. An odd
    row is paired with itself.
    """

    rows, temporaries = 2, 2

    @property
    def joint_steps(self) -> int:
        return 2

    def registers(self, mr: int, vectors: int) -> int:
        return (mr + mr % 2) * (vectors + 1) + self.temporaries

    def step(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer | None],
        weights: Pointer,
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        assert all(inputs)
        self.steps(sums, [*filter(None, inputs)], [weights], block, zero_points)

    def steps(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer],
        weights: Sequence[Pointer],
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        length = len(weights) * self.kr
        runs = [row.load(Lanes.full(length)) for row in inputs]
        pairs = list(zip(runs[::2], [*runs[1::2], runs[-1]], strict=False))
        halves = [Lanes(lanes.offset + at, 2, 2) for lanes in block for at in (0, 2)]
        for step, of_step in enumerate(weights):
            terms = [row + step * self.kr + at for row in (0, length) for at in range(self.kr)]
            matrices = [shuffled(upper, lower, terms) for upper, lower in pairs]
            for column, lanes in enumerate(halves):
                factor = self.weights(of_step, lanes)
                for number, matrix in enumerate(matrices):
                    at = number * len(halves) + column
                    sums[at] = self.add(sums[at], matrix, factor)

    def started(self, initial: list[Register], mr: int) -> list[Register]:
        matrices = [shuffled(x, x, [at, at + 1] * 2) for x in initial for at in (0, 2)]
        return matrices * ceil_div(mr, 2)

    def finished(self, sums: list[Register], mr: int) -> list[Register]:
        vectors = list(zip(sums[::2], sums[1::2], strict=True))
        count = len(vectors) // ceil_div(mr, 2)
        return [
            shuffled(left, right, [2 * (row % 2) + at for at in (0, 1, 4, 5)])
            for row in range(mr)
            for left, right in vectors[row // 2 * count :][:count]
        ]


@dataclass(frozen=True)
class ByteMatrixDot(MatrixDot, ByteDot):
    kr = 8


@dataclass(frozen=True)
class BfloatMatrixDot(MatrixDot, BfloatDot):
    kr, temporaries = 4, 3  # with fewer, LLVM spills
