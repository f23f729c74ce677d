"""A whole recurrent layer as one kernel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from netkiln.dialect.strides import Strided
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.memory import Buffer, vectors
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.sharing import cover, pieces
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.epilogue import Epilogue
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, index, where
from netkiln.support import Shape


class Place(NamedTuple):
    """Rows of channels, from one channel on, in an operand, in scratch memory or in the result."""

    name: str
    channel: int = 0


class Product(NamedTuple):
    target: str
    input: Place
    weights: str
    dot: Dot
    blocks: ChannelBlocks
    mr: int


class Map(NamedTuple):
    target: str
    epilogue: Epilogue
    operands: tuple[Place, ...]


class Direction(NamedTuple):
    """One loop. A bidirectional layer has two, which threads can run side by side."""

    steps: int
    reverse: bool
    before: tuple[Map, ...]
    stages: tuple[Product | Map, ...]
    scratch: tuple[tuple[str, int], ...]  # with their channels
    results: tuple[tuple[str, Shape], ...]


@dataclass(frozen=True)
class RecurrenceKernel(Kernel):
    """The rows of a batch do not depend on each other, so a job takes some through all steps.

        for each direction and block of rows:  # the jobs
            copy the initial state into the result
            for each step:
                for each stage of the body:  a product by the microkernel, or a map, into scratch
                copy the new state and the step's outputs into the result

    An operand is [row, channel], or [step, row, channel]. The result holds one such tensor after
    the other. Every second step takes the panels of weights backwards, and so starts with those
    that are still in the cache.
    """

    directions: tuple[Direction, ...]
    rows: int
    rows_per_job: int
    width: int

    name = "recurrence"

    @property
    def jobs(self) -> Grid:
        return len(self.directions), ceil_div(self.rows, self.rows_per_job)

    def emit(self, chosen: Index, block: Index, *, output: Output, **operands: Buffer) -> None:
        start = output.destination_of(0)
        for number, direction in enumerate(self.directions):
            results = {}
            for name, shape in direction.results:
                results[name] = Buffer(start, shape, Strided.dense(shape).strides)
                start += math.prod(shape)
            with when(index(chosen).equals(number)):
                self._run(direction, block * self.rows_per_job, operands | results)

    def _run(self, direction: Direction, first: Index, tensors: Mapping[str, Buffer]) -> None:
        most, steps = self.rows_per_job, direction.steps
        count = most if self.rows % most == 0 else index(self.rows - first).minimum(most)
        own = {name: Buffer.scratch((most, size), F32) for name, size in direction.scratch}

        def rows_at(step: Index) -> dict[str, Buffer]:
            now = {name: x.within([step] * (len(x.shape) - 2)) for name, x in tensors.items()}
            return own | {name: replace(x, start=x[first]) for name, x in now.items()}

        for copy in direction.before:
            self._map(copy, rows_at(0), count)
        for done in loop(steps):
            buffers = rows_at(steps - 1 - done if direction.reverse else done)
            for stage in direction.stages:
                if isinstance(stage, Map):
                    self._map(stage, buffers, count)
                else:
                    self._multiply(stage, buffers, tensors[stage.weights], count, done)

    def _map(self, stage: Map, buffers: Mapping[str, Buffer], rows: Index) -> None:
        target = buffers[stage.target]
        output = Output(stage.epilogue, [_at(x, buffers) for x in stage.operands], target.row)
        for row in loop(rows):
            for channel, lanes in vectors(target.shape[-1], self.width):
                output[row].store(channel, lanes, None)

    def _multiply(
        self,
        stage: Product,
        buffers: Mapping[str, Buffer],
        weights: Buffer,
        rows: Index,
        step: Index,
    ) -> None:
        input, blocks, (_, _, depth, pitch) = _at(stage.input, buffers), stage.blocks, weights.shape
        output = Output(Epilogue(), [], buffers[stage.target].row)
        for number in loop(blocks.count):
            panel = where(index(step % 2).equals(0), index(number), blocks.count - 1 - number)
            for lanes in blocks.cases(panel):
                is_known = isinstance(rows, int)
                for first, height in (
                    pieces(rows, stage.mr) if is_known else cover(0, rows, range(stage.mr, 0, -1))
                ):
                    tile = Microkernel(stage.dot, height, lanes)
                    inputs = [input[first + row] for row in range(height)]
                    tile.accumulate(inputs, weights[0, panel], depth, pitch)
                    tile.store(output, first, panel * blocks.size)


def _at(place: Place, buffers: Mapping[str, Buffer]) -> Buffer:
    buffer = buffers[place.name]
    return replace(buffer, start=buffer[0, place.channel])
