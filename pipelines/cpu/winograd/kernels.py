"""The kernels of a Winograd convolution.

Each plane is a matrix product M = V U, whose rows are tiles. With few channels, one kernel takes a
block of tiles through all steps. Otherwise U is too large to be read for each block, and a
`MatmulKernel` runs between the two transforms, on tensors of [plane, tile, channel].

A tile that holds an outlier, as outliers.py defines one, is convolved directly.
"""

from dataclasses import dataclass

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, spread_out, vectors
from netkiln.pipelines.cpu.microkernel import Microkernel, Prefetcher
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import Tiling
from netkiln.pipelines.cpu.winograd.prefetching import BlockPrefetcher
from netkiln.pipelines.cpu.winograd.transforms import InputTransform, OutputTransform
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register
from netkiln.support import DType


@dataclass(frozen=True)
class FusedKernel(Kernel):
    """V and M exist only for one block of tiles, in scratch memory.

        for each row block of tiles:  # the jobs
            for each tile:  V[:, tile] = its input transform
            for each plane, panel and MR tiles:  M[plane] = the microkernel over V[plane] U[plane]
            for each tile:  store epilogue(the output transform of M[:, tile])

    For floats, a plane of M takes the place of the plane of V before it, which is still in L1.
    """

    inputs: InputTransform
    outputs: OutputTransform
    dot: Dot
    tiling: Tiling
    capacity: int  # the most tiles in a row block
    streams_weights: bool  # from beyond L2
    streams_images: bool

    name = "winograd"

    @property
    def jobs(self) -> Grid:
        return (self.tiling.row_blocks,)

    def emit(
        self,
        job: Index,
        *,
        transformed: Buffer,
        output: Output,
        offsets: Buffer | None = None,
        **original: Buffer,
    ) -> None:
        input = original["input"]
        padding = original["padding"]
        start, stop = self.tiling.rows_of(job)
        patches, products = self._planes(input.start.dtype)
        outliers = Buffer.scratch((self.capacity,), F32) if self.dot.sums == F32 else None
        for tile in loop(stop - start):
            count = [Register.constant(0, F32)]
            for block in loop(self.inputs.blocks.count, carrying=count):
                found = self.inputs.emit(start + tile, block, input, padding, patches.across(tile))
                count[0] = count[0] if found is None else count[0] + found.convert(F32)
            if outliers:
                outliers[tile].set_element(count[0])
        winograd = self.inputs.winograd
        ahead = BlockPrefetcher(winograd, self.capacity)
        for plane in loop(winograd.planes):
            if self.streams_images:
                ahead.fetch_inputs(plane, stop, input)
                ahead.fetch_outputs(plane, start, output, self.outputs.channels)
            operands = (x.within([plane]) for x in (patches, transformed, products))
            self._multiply(job, start, offsets and offsets.within([plane]), *operands)
        for tile in loop(stop - start):
            has_outlier = outliers[tile].element() > 0 if outliers else None
            for block in loop(self.outputs.blocks.count):
                planes = products.across(tile)
                self.outputs.emit(start + tile, block, planes, output, has_outlier, **original)

    def _planes(self, dtype: DType) -> tuple[Buffer, Buffer]:
        winograd = self.inputs.winograd
        depth, channels = winograd.pieces * self.inputs.channels, self.outputs.channels
        if dtype != self.dot.sums:
            return self._planes_apart(depth, dtype), self._planes_apart(channels, self.dot.sums)
        pitch = spread_out(self.capacity * max(depth, channels), dtype)
        first, second = (held := Buffer.scratch((winograd.planes + 1, pitch), dtype))[0], held[1]
        shape = winograd.planes, self.capacity
        return (
            Buffer(second, (*shape, depth), (pitch, depth, 1)),
            Buffer(first, (*shape, channels), (pitch, channels, 1)),
        )

    def _planes_apart(self, channels: int, dtype: DType) -> Buffer:
        planes, pitch = self.inputs.winograd.planes, spread_out(self.capacity * channels, dtype)
        start = Buffer.scratch((planes, pitch), dtype).start
        return Buffer(start, (planes, self.capacity, channels), (pitch, channels, 1))

    def _multiply(
        self,
        job: Index,
        start: Index,
        offsets: Buffer | None,
        patches: Buffer,
        weights: Buffer,
        products: Buffer,
    ) -> None:
        tiling, (_, steps, pitch) = self.tiling, weights.shape
        into_scratch = Output(Epilogue(), [], products.row)
        for panel in loop(tiling.blocks.count):
            for lanes in tiling.blocks.cases(panel):
                for number, first, height in tiling.tiles(job, 0, (4, 2, 1)):
                    ahead = None
                    if self.streams_weights:
                        ahead = Prefetcher.over(
                            weights[panel], steps, pitch, number, self.capacity // tiling.mr
                        )
                    tile = Microkernel(
                        self.dot, height, lanes, offsets=offsets[panel] if offsets else None
                    )
                    rows = [patches[first - start + row] for row in range(height)]
                    tile.accumulate(rows, weights[panel], steps, pitch, ahead)
                    tile.store(into_scratch, first - start, panel * tiling.nr)


@dataclass(frozen=True)
class InputKernel(Kernel):
    """A job is a tile and a block of channels. For floats, one more plane flags the outliers."""

    transform: InputTransform

    name = "winograd_input"

    @property
    def jobs(self) -> Grid:
        return self.transform.winograd.tiles, self.transform.blocks.count

    def emit(
        self, tile: Index, block: Index, *, input: Buffer, padding: Buffer, output: Output
    ) -> None:
        winograd = self.transform.winograd
        depth = winograd.pieces * self.transform.channels
        planes = Buffer(
            output.destination_of(tile), (winograd.planes, depth), (winograd.tiles * depth, 1)
        )
        if (has_outlier := self.transform.emit(tile, block, input, padding, planes)) is not None:
            planes[winograd.planes, block].set_element(has_outlier.convert(F32))


@dataclass(frozen=True)
class OutputKernel(Kernel):
    """A job is a tile and a block of channels. `outliers` are [tile, block of input channels]."""

    transform: OutputTransform

    name = "winograd_output"

    @property
    def jobs(self) -> Grid:
        return self.transform.winograd.tiles, self.transform.blocks.count

    def emit(
        self,
        tile: Index,
        block: Index,
        *,
        planes: Buffer,
        output: Output,
        outliers: Buffer | None = None,
        **original: Buffer,
    ) -> None:
        has_outlier, count = None, [Register.constant(0, F32)]
        if outliers:
            for number in loop(outliers.shape[1], carrying=count):
                count[0] += outliers[tile, number].element()
            has_outlier = count[0] > 0
        self.transform.emit(tile, block, planes.across(tile), output, has_outlier, **original)


@dataclass(frozen=True)
class FilterKernel(Kernel):
    """U = G g Gᵀ, as the artifact loads, since U is up to four times as large as the filter g.

    for each panel, plane, piece and step along K:  # the jobs
        store sum(factors[plane, piece, tap] * weights[tap, panel, step] for each tap)
    """

    planes: int
    blocks: int
    pieces: int
    steps: int
    width: int

    name = "winograd_filter"

    @property
    def jobs(self) -> Grid:
        return self.blocks, self.planes, self.pieces, self.steps

    def emit(
        self,
        block: Index,
        plane: Index,
        piece: Index,
        step: Index,
        *,
        weights: Buffer,
        factors: Buffer,
        output: Output,
        zero_points: Buffer | None = None,
    ) -> None:
        shape = self.planes, self.blocks, self.pieces, self.steps
        row = output[ravel([plane, block, piece, step], shape)]
        for at, lanes in vectors(weights.shape[-1], self.width):
            total = [Register.constant(0, factors.start.dtype).splat(self.width)]
            for tap in loop(weights.shape[0], carrying=total):
                weight = weights[tap, block, step, at].load(lanes).convert(total[0].dtype)
                if zero_points:
                    weight -= zero_points[0, block, at].load(lanes)
                total[0] += weight * factors[plane, piece, tap].element().splat(self.width)
            row.store(at, lanes, total[0].convert(row.destination.dtype))
