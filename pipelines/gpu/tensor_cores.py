"""Products of float16 or bfloat16 on NVIDIA's tensor cores, with float32 sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from netkiln.pipelines.emit.register import F32, I32, Index, Register
from netkiln.pipelines.gpu.dots import Dot
from netkiln.pipelines.gpu.memory import LANES
from netkiln.pipelines.gpu.ptx import ptx
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.workgroup import WARP, Shared

_QUAD = 4  # threads of a warp that share a row of a tensor core's tile


@dataclass(frozen=True)
class TensorCoreDot(Dot):
    """A warp multiplies halves by `mma.sync`, in tiles of 16 rows, 8 columns and 8 words.

    The instruction does not care which depths and columns a tile holds, as long as its operands
    agree. So each thread takes a granule of depth and of columns, and needs no `ldmatrix`.
    """

    precision: Literal["f16", "bf16"]
    packed, held, word, stride = 2, 2, I32, _QUAD * LANES

    def next_word(self, read: Iterator[Register]) -> Register:
        rounding = f"cvt.rn.{self.precision}x2.f32 $0, $2, $1;"
        return ptx(rounding, I32, 1, next(read), next(read))[0]

    def fits(self, tiling: Tiling) -> bool:
        warp_rows, warp_columns = WARP // _QUAD * tiling.mr, _QUAD * tiling.nr
        whole = tiling.rows % warp_rows == 0 and tiling.columns % warp_columns == 0
        return super().fits(tiling) and whole and tiling.mr > 1 and tiling.nr == 2 * LANES

    def pitches(self, tiling: Tiling) -> tuple[int, int]:
        """Eight threads read at once: two rows of four granules, or four rows of two."""
        return tiling.depth // LANES | _QUAD, tiling.columns // LANES + 2

    def weight_row(self, step: Index) -> Index:
        return step // self.stride * self.stride + step % LANES * _QUAD + step // LANES % _QUAD

    def places(self, tiling: Tiling, thread: Index) -> tuple[list[Index], list[Index]]:
        first_row, first_column = self._corner(tiling, thread)
        rows = [first_row + thread % WARP // _QUAD + n * WARP // _QUAD for n in range(tiling.mr)]
        return [*rows], [first_column + thread % _QUAD * 2 + n for n in range(2)]

    def _corner(self, tiling: Tiling, thread: Index) -> tuple[Index, Index]:
        """The first row and granule of the thread's warp."""
        warp, across = thread // WARP, tiling.columns // (_QUAD * tiling.nr)
        return warp // across * (WARP // _QUAD * tiling.mr), warp % across * (WARP // _QUAD)

    def multiply(
        self,
        tiling: Tiling,
        thread: Register,
        inputs: Shared,
        weights: Shared,
        sums: list[Register],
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
                    totals = self._mma(a, b, [sums[at] for at in held])
                    for at, total in zip(held, totals, strict=True):
                        sums[at] = total

    def _mma(self, a: list[Register], b: list[Register], c: list[Register]) -> list[Register]:
        name = f"mma.sync.aligned.m16n8k16.row.col.f32.{self.precision}.{self.precision}.f32"
        operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        return ptx(f"{name} {operands};", F32, 4, *a, *b, *c, is_collective=True)
