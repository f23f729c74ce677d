"""Matrix multiplication."""

from dataclasses import dataclass

from netkiln.pipelines.kernels.kernel import Epilogue, Grid, Kernel
from netkiln.pipelines.kernels.memory import Buffer
from netkiln.pipelines.kernels.tiling import Tile, Tiling
from netkiln.pipelines.scalar import Index


@dataclass(frozen=True)
class MatmulKernel(Kernel):
    """`lhs` is [batch, row, depth], and `rhs` is packed as [batch, block, depth, channel]."""

    tiling: Tiling
    batches: int
    clamp: tuple[float, ...]

    @property
    def name(self) -> str:
        return "matmul"

    @property
    def grid(self) -> Grid:
        return self.tiling.workgroups, self.batches

    def emit(
        self,
        workgroup: Index,
        batch: Index,
        *,
        lhs: Buffer,
        rhs: Buffer,
        result: Buffer,
        bias: Buffer | None = None,
        residual: Buffer | None = None,
    ) -> None:
        block, strip = self.tiling.block_and_strip(workgroup)
        blocks, depth = self.tiling.blocks, lhs.shape[-1]
        epilogue = Epilogue(result, bias, residual, self.clamp)
        for lanes in blocks.cases(block):
            for rows in self.tiling.tiles(strip):
                tile = Tile(len(rows), lanes, block * blocks.size, epilogue)
                inputs = [lhs[batch, row] for row in rows]
                tile.accumulate(inputs, rhs[batch, block], depth, blocks.size)
                tile.store([result[batch, row] for row in rows])
