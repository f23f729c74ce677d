"""One step of a sum of products, for each kind of number and instruction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from netkiln.dialect.bindings import ir, llvm
from netkiln.pipelines.cpu.memory import Lanes, Pointer
from netkiln.pipelines.emit.register import F32, I16, I32, Register, fma, shuffled
from netkiln.support import DType
from netkiln.support.dtypes import BFLOAT16

_WORDS = 4  # in one of Arm's registers
_PASSING = 3  # registers for weights that are loaded ahead; with fewer, LLVM spills


@dataclass(frozen=True)
class Dot:
    """Adds KR products to each lane. A lane's KR weights are packed side by side.

    Arm's instructions multiply `by_element` of a register, so one load serves several steps.
    """

    by_element: bool = field(default=False, kw_only=True)

    kr: ClassVar[int] = 1
    rows: ClassVar[int] = 1  # that one instruction serves
    sums: ClassVar[DType] = F32
    temporaries: ClassVar[int] = 1  # registers, beside the sums and the weights
    weight_registers: ClassVar[int] = 1  # for each vector of channels
    decoding_cost: ClassVar[int] = 0  # of a vector of weights, in multiply-adds
    is_long: ClassVar[bool] = False  # a step is a loop itself, and gains nothing by unrolling

    @property
    def joint_steps(self) -> int:
        """How many consecutive steps `steps` takes together."""
        return _WORDS if self.by_element else 1

    def registers(self, mr: int, vectors: int) -> int:
        """That a tile needs. Either its weights or its inputs stay, and the others pass through."""
        staying = mr + _PASSING if self.by_element else self.weight_registers * vectors
        return mr * vectors + staying + self.temporaries

    def step(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer | None],
        weights: Pointer,
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        """Adds to the sums of each row that has an input."""
        factors = [self._factor(weights, lanes, zero_points) for lanes in block]
        for row, input in enumerate(inputs):
            if input is not None:
                x = self.inputs(input, block[0].width)
                for at, factor in enumerate(factors, row * len(factors)):
                    sums[at] = self.add(sums[at], x, factor)

    def steps(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer],
        weights: Sequence[Pointer],
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        """Adds consecutive steps, which have those `weights`: two, or `joint_steps`."""
        loaded = [row.load(Lanes.full(len(weights) * self.kr)) for row in inputs]
        for step, of_step in enumerate(weights):
            for column, lanes in enumerate(block):
                factor = self._factor(of_step, lanes, zero_points)
                for row, run in enumerate(loaded):
                    at = row * len(block) + column
                    sums[at] = self.add(sums[at], self.repeated(run, step, lanes.width), factor)

    def inputs(self, at: Pointer, width: int) -> Register:
        """The same KR inputs in every lane."""
        if self.kr == 1:
            return at.element().splat(width)
        return self.repeated(at.load(Lanes.full(self.kr)), 0, width)

    def repeated(self, run: Register, step: int, width: int) -> Register:
        """The KR inputs of one step in a run, in every lane."""
        if self.kr == 1:
            return shuffled(run, run, [step] * width)
        assert run.dtype is not None
        words = run.reinterpret(np.dtype(f"i{self.kr * run.dtype.itemsize}"))
        return shuffled(words, words, [step] * width).reinterpret(run.dtype)

    def weights(self, at: Pointer, lanes: Lanes) -> Register:
        width = lanes.width * self.kr
        return at.load(Lanes(lanes.offset * self.kr, width, width))

    def _factor(self, weights: Pointer, lanes: Lanes, zero_points: Pointer | None) -> Register:
        loaded = self.weights(weights, lanes)
        return loaded - self.weights(zero_points, lanes) if zero_points else loaded

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return fma(inputs, weights, sums)

    def started(self, initial: list[Register], mr: int) -> list[Register]:
        """A tile's sums, from what each row starts with."""
        return initial * mr

    def finished(self, sums: list[Register], mr: int) -> list[Register]:
        """The results, row by row."""
        return sums


@dataclass(frozen=True)
class IntrinsicDot(Dot):
    """One instruction adds the products to the sums."""

    intrinsic: str

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        factors = (weights, inputs) if self.by_element else (inputs, weights)  # the element is last
        return call_intrinsic(self.intrinsic, sums, sums, *map(self.operand, factors))

    def operand(self, factor: Register) -> Register:
        return factor


@dataclass(frozen=True)
class HalfDot(Dot):
    """Of float32 weights that fit in 16 bits, and so come from memory in half the time."""

    def weights(self, at: Pointer, lanes: Lanes) -> Register:
        return super().weights(at, lanes).convert(F32)


@dataclass(frozen=True)
class BfloatDot(IntrinsicDot):
    """Of bfloat16 inputs and weights, in pairs."""

    kr = 2

    def operand(self, factor: Register) -> Register:
        typed = ir.VectorType.get(factor.handle.type.shape, ir.BF16Type.get())
        return Register(llvm.bitcast(typed, factor.handle), BFLOAT16)


@dataclass(frozen=True)
class DepthDot(Dot):
    """For a few output channels. Each has a register, whose lanes take neighbouring terms."""

    lanes: int

    @property
    def kr(self) -> int:  # type: ignore[override]
        return self.lanes

    def inputs(self, at: Pointer, width: int) -> Register:
        return at.load(Lanes.full(self.lanes))

    def started(self, initial: list[Register], mr: int) -> list[Register]:
        return [shuffled(x, x.like(0), [0, *[1] * (self.lanes - 1)]) for x in initial] * mr

    def finished(self, sums: list[Register], mr: int) -> list[Register]:
        return [*map(self._total, sums)]

    def _total(self, sums: Register) -> Register:
        while half := sums.handle.type.shape[0] // 2:
            low, high = (shuffled(sums, sums, range(at, at + half)) for at in (0, half))
            sums = low + high
        return sums


@dataclass(frozen=True)
class WideningDot(Dot):
    """Of int16 inputs and 8-bit weights. NEON has an instruction for this formula."""

    sums = I32

    def weights(self, at: Pointer, lanes: Lanes) -> Register:
        codes = super().weights(at, lanes)
        return codes if codes.dtype == I16 else codes.convert(I16)

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return sums + inputs.convert(I32) * weights.convert(I32)


@dataclass(frozen=True)
class PairDot(WideningDot):
    """x86 also multiplies bytes in pairs, but that instruction saturates."""

    intrinsic: str
    kr, temporaries = 2, 2

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return sums + call_intrinsic(self.intrinsic, sums, inputs, weights)


@dataclass(frozen=True)
class ByteDot(IntrinsicDot):
    """Of 8-bit inputs and int8 weights, as they are."""

    kr, sums = 4, I32


def call_intrinsic(name: str, like: Register, *operands: Register) -> Register:
    handles = [operand.handle for operand in operands]
    return Register(llvm.call_intrinsic(like.handle.type, name, handles, [], []), like.dtype)
