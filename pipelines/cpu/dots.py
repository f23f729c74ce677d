"""One step of a sum of products, for each kind of number and instruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from netkiln.dialect.bindings import arith, ir, llvm, vector
from netkiln.pipelines.cpu.memory import Lanes, Pointer
from netkiln.pipelines.emit.register import F32, I16, I32, Register, fma
from netkiln.support import DType
from netkiln.support.dtypes import BFLOAT16


@dataclass(frozen=True)
class Dot:
    """Adds KR products to each lane. A lane's KR weights are packed side by side."""

    kr: ClassVar[int] = 1
    sums: ClassVar[DType] = F32
    temporaries: ClassVar[int] = 1  # registers, beside the sums and the weights
    weight_registers: ClassVar[int] = 1  # for each vector of channels
    decoding_cost: ClassVar[int] = 0  # of a vector of weights, in multiply-adds
    is_long: ClassVar[bool] = False  # a step is a loop itself, and gains nothing by unrolling

    def step(
        self,
        sums: list[Register],
        inputs: Sequence[Pointer | None],
        weights: Pointer,
        block: list[Lanes],
        zero_points: Pointer | None,
    ) -> None:
        """Adds to the sums of each row that has an input."""
        factors = [self.weights(weights, lanes) for lanes in block]
        if zero_points:
            factors = [
                x - self.weights(zero_points, n) for x, n in zip(factors, block, strict=True)
            ]
        for row, input in enumerate(inputs):
            if input is not None:
                x = self.inputs(input, block[0].width)
                for at, factor in enumerate(factors, row * len(factors)):
                    sums[at] = self.add(sums[at], x, factor)

    def inputs(self, at: Pointer, width: int) -> Register:
        """The same KR inputs in every lane."""
        if self.kr == 1:
            return at.element().splat(width)
        word = at.load(Lanes.full(self.kr)).reinterpret(I32).handle
        return Register(vector.shuffle(word, word, [0] * width), I32).reinterpret(at.dtype)

    def weights(self, at: Pointer, lanes: Lanes) -> Register:
        width = lanes.width * self.kr
        return at.load(Lanes(lanes.offset * self.kr, width, width))

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return fma(inputs, weights, sums)

    def started(self, initial: Register) -> Register:
        return initial

    def finished(self, sums: Register) -> Register:
        return sums


@dataclass(frozen=True)
class HalfDot(Dot):
    """Of float32 weights that fit in 16 bits, and so come from memory in half the time."""

    def weights(self, at: Pointer, lanes: Lanes) -> Register:
        return super().weights(at, lanes).convert(F32)


@dataclass(frozen=True)
class BfloatDot(Dot):
    """Of bfloat16 inputs and weights, in pairs."""

    intrinsic: str
    kr = 2

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        typed = ir.VectorType.get(inputs.handle.type.shape, ir.BF16Type.get())
        factors = (Register(llvm.bitcast(typed, x.handle), BFLOAT16) for x in (inputs, weights))
        return call_intrinsic(self.intrinsic, sums, sums, *factors)


@dataclass(frozen=True)
class LongFloatDot(Dot):
    """Of float16 inputs and weights. Arm's instruction reads the lower half of each register."""

    intrinsic: str

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        (lanes,) = sums.handle.type.shape
        order = [*range(lanes), *[-1] * lanes]
        factors = (
            Register(vector.shuffle(x.handle, x.handle, order), x.dtype) for x in (inputs, weights)
        )
        return call_intrinsic(self.intrinsic, sums, sums, *factors)


@dataclass(frozen=True)
class DepthDot(Dot):
    """For a few output channels. Each has a register, whose lanes take neighbouring terms."""

    lanes: int

    @property
    def kr(self) -> int:  # type: ignore[override]
        return self.lanes

    def inputs(self, at: Pointer, width: int) -> Register:
        return at.load(Lanes.full(self.lanes))

    def started(self, initial: Register) -> Register:
        lanes = vector.shuffle(initial.handle, initial.like(0).handle, [0, *[1] * (self.lanes - 1)])
        return Register(lanes, initial.dtype)

    def finished(self, sums: Register) -> Register:
        held = sums.handle
        while half := held.type.shape[0] // 2:
            held = arith.addf(
                *(vector.shuffle(held, held, range(at, at + half)) for at in (0, half))
            )
        return Register(held, sums.dtype)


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
class ByteDot(Dot):
    """Of 8-bit inputs and int8 weights, as they are."""

    intrinsic: str
    kr, sums = 4, I32

    def add(self, sums: Register, inputs: Register, weights: Register) -> Register:
        return call_intrinsic(self.intrinsic, sums, sums, inputs, weights)


def call_intrinsic(name: str, like: Register, *operands: Register) -> Register:
    handles = [operand.handle for operand in operands]
    return Register(llvm.call_intrinsic(like.handle.type, name, handles, [], []), like.dtype)
