"""A thread's register tile, for each kind of number and instruction.

Tiles in shared memory hold 32-bit words: a float32, two halves or four bytes, which follow each
other along the depth. The input's tile is [row, depth] and the weights' is [depth, column].
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from netkiln._mlir import ir, llvm
from netkiln._specs import DType
from netkiln.pipelines.emit.indexing import unravel
from netkiln.pipelines.gpu.memory import LANES, WORD_BYTES, Buffer
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.workgroup import Shared
from netkiln.pipelines.scalar import F32, I32, Index, Scalar, fma

WARP = 32
_QUAD = 4  # threads of a warp that share a row of a tensor core's tile


@dataclass(frozen=True)
class Dot:
    """Each thread multiplies float32 by itself.

    Its rows, and its granules of columns, are spread over the tile, so that neighbouring threads
    read different banks of shared memory.
    """

    packed: ClassVar[int] = 1  # numbers in a word
    held: ClassVar[int] = 1  # registers that `read` fills for a word
    word: ClassVar[DType] = F32
    sums: ClassVar[DType] = F32
    stride: ClassVar[int] = LANES  # words of depth that `multiply` takes at a time

    def padding(self, count: int) -> list[Scalar]:
        """What `read` would give for numbers outside the image."""
        return [Scalar.constant(0, F32)] * count

    def read(self, input: Buffer, at: Index, count: int) -> list[Scalar]:
        return input.load(at, count)

    def longest_run(self, channels: int) -> int:
        """How many numbers `read` can take at once from a pixel."""
        return LANES if channels % LANES == 0 else 1

    def next_word(self, read: Iterator[Scalar]) -> Scalar:
        return next(read)

    def fits(self, tiling: Tiling) -> bool:
        return tiling.depth % (tiling.slices * self.stride) == 0

    def pitches(self, tiling: Tiling) -> tuple[int, int]:
        """Of the two tiles, in granules. An odd one keeps rows out of each other's banks."""
        return tiling.depth // LANES | 1, tiling.columns // LANES

    def weight_row(self, step: Index) -> Index:
        """Where the weights of a word of depth lie in their tile."""
        return step

    def places(self, tiling: Tiling, thread: Scalar) -> tuple[list[Index], list[Index]]:
        """The rows of a thread's sums, and the granules of their columns.

        Four neighbours form a square, since shared memory serves pairs of equal reads as one.
        """
        down, across = tiling.rows // tiling.mr, tiling.columns // tiling.nr
        high, wide = min(down, 2), min(across, 2)
        band, pair, lower, right = unravel(thread, (down // high, across // wide, high, wide))
        rows = [band * high + lower + n * down for n in range(tiling.mr)]
        return rows, [pair * wide + right + n * across for n in range(tiling.nr // LANES)]

    def multiply(
        self, tiling: Tiling, thread: Scalar, inputs: Shared, weights: Shared, sums: list[Scalar]
    ) -> None:
        """Adds the products of the first `stride` words of depth to the sums."""
        rows, columns = self.places(tiling, thread)
        input_pitch, weight_pitch = self.pitches(tiling)
        lhs = [inputs.load(row * input_pitch) for row in rows]
        for step in range(LANES):
            rhs = [w for column in columns for w in weights.load(column + step * weight_pitch)]
            for at, total in enumerate(sums):
                row, column = divmod(at, tiling.nr)
                sums[at] = self.add(total, lhs[row][step], rhs[column])

    def add(self, total: Scalar, input: Scalar, weight: Scalar) -> Scalar:
        return fma(input, weight, total)


@dataclass(frozen=True)
class ByteDot(Dot):
    """Four products of 8-bit codes and int8 weights to an instruction."""

    device: str
    codes: DType
    zero_point: int
    packed, word, sums = 4, I32, I32

    def padding(self, count: int) -> list[Scalar]:
        (word,) = np.full(WORD_BYTES, self.zero_point, self.codes).view(I32)
        return [Scalar.constant(word, I32)] * (count // self.packed)

    def read(self, input: Buffer, at: Index, count: int) -> list[Scalar]:
        return input.words(at, count // self.packed)

    def longest_run(self, channels: int) -> int:
        return super().longest_run(channels // self.packed) * self.packed

    def add(self, total: Scalar, input: Scalar, weight: Scalar) -> Scalar:
        sign = "u" if self.codes.kind == "u" else "s"
        if self.device == "cuda":
            return _assembly(f"dp4a.{sign}32.s32 $0, $1, $2, $3;", I32, 1, input, weight, total)[0]
        name, operands = (
            "spirv.SUDot" if sign == "u" else "spirv.SDot",
            [weight.handle, input.handle],
        )
        packing = ir.Attribute.parse("#spirv.packed_vector_format<PackedVectorFormat4x8Bit>")
        dot = ir.Operation.create(name, [total.handle.type], operands, {"format": packing})
        return total + Scalar(dot.result, I32)


@dataclass(frozen=True)
class TensorCoreDot(Dot):
    """A warp multiplies halves by `mma.sync`, in tiles of 16 rows, 8 columns and 8 words.

    The instruction does not care which depths and columns a tile holds, as long as its operands
    agree. So each thread takes a granule of depth and of columns, and needs no `ldmatrix`.
    """

    precision: Literal["f16", "bf16"]
    packed, held, word, stride = 2, 2, I32, _QUAD * LANES

    def next_word(self, read: Iterator[Scalar]) -> Scalar:
        rounding = f"cvt.rn.{self.precision}x2.f32 $0, $2, $1;"
        return _assembly(rounding, I32, 1, next(read), next(read))[0]

    def fits(self, tiling: Tiling) -> bool:
        warp_rows, warp_columns = WARP // _QUAD * tiling.mr, _QUAD * tiling.nr
        whole = tiling.rows % warp_rows == 0 and tiling.columns % warp_columns == 0
        return super().fits(tiling) and whole and tiling.mr > 1 and tiling.nr == 2 * LANES

    def pitches(self, tiling: Tiling) -> tuple[int, int]:
        """Eight threads read at once: two rows of four granules, or four rows of two."""
        return tiling.depth // LANES | _QUAD, tiling.columns // LANES + 2

    def weight_row(self, step: Index) -> Index:
        return step // self.stride * self.stride + step % LANES * _QUAD + step // LANES % _QUAD

    def places(self, tiling: Tiling, thread: Scalar) -> tuple[list[Index], list[Index]]:
        first_row, first_column = self._corner(tiling, thread)
        rows = [first_row + thread % WARP // _QUAD + n * WARP // _QUAD for n in range(tiling.mr)]
        return [*rows], [first_column + thread % _QUAD * 2 + n for n in range(2)]

    def _corner(self, tiling: Tiling, thread: Scalar) -> tuple[Index, Index]:
        """The first row and granule of the thread's warp."""
        warp, across = thread // WARP, tiling.columns // (_QUAD * tiling.nr)
        return warp // across * (WARP // _QUAD * tiling.mr), warp % across * (WARP // _QUAD)

    def multiply(
        self, tiling: Tiling, thread: Scalar, inputs: Shared, weights: Shared, sums: list[Scalar]
    ) -> None:
        (input_pitch, weight_pitch), member = self.pitches(tiling), thread % _QUAD
        lhs = [inputs.load(row * input_pitch + member) for row in self.places(tiling, thread)[0]]
        first = self._corner(tiling, thread)[1] + thread % WARP // _QUAD + member * weight_pitch
        rhs = [weights.load(first + step * _QUAD * weight_pitch) for step in range(LANES)]
        for step in range(0, LANES, 2):
            for row in range(0, tiling.mr, 2):
                a = [lhs[row + down][step + deeper] for deeper in (0, 1) for down in (0, 1)]
                for lane in range(LANES):
                    b = [rhs[step + deeper][lane] for deeper in (0, 1)]
                    held = [row * tiling.nr + n * LANES + lane for n in range(4)]
                    for at, total in zip(
                        held, self._mma(a, b, [sums[n] for n in held]), strict=True
                    ):
                        sums[at] = total

    def _mma(self, a: list[Scalar], b: list[Scalar], c: list[Scalar]) -> list[Scalar]:
        name = f"mma.sync.aligned.m16n8k16.row.col.f32.{self.precision}.{self.precision}.f32"
        operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        return _assembly(f"{name} {operands};", F32, 4, *a, *b, *c, is_collective=True)


def _assembly(
    ptx: str, dtype: DType, results: int, *operands: Scalar, is_collective: bool = False
) -> list[Scalar]:
    """A collective instruction has side effects, so that it is not moved into a branch."""
    register = {F32: "f", I32: "r", None: ""}
    constraints = [f"={register[dtype]}"] * results + [register[x.dtype] for x in operands]
    element = Scalar.constant(0, dtype).handle.type
    type = element if results == 1 else llvm.StructType.get_literal([element] * results)
    handles = [x.handle for x in operands]
    made = llvm.InlineAsmOp(
        type, handles, ptx, ",".join(constraints), has_side_effects=is_collective
    ).result
    parts: Sequence[ir.Value] = (
        [made] if results == 1 else [llvm.extractvalue(element, made, [n]) for n in range(results)]
    )
    return [Scalar(part, dtype) for part in parts]
