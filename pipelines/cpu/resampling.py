"""Reads at listed places along one or two axes: look-ups, resizing and mirrored padding."""

from collections.abc import Iterable
from dataclasses import dataclass

from netkiln.pipelines.cpu.memory import Buffer, vectors
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ravel, within
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import Index, Register, fma
from netkiln.support import Shape


@dataclass(frozen=True)
class GatherKernel(Kernel):
    """`input` is [outer, y, middle, x, inner, channel], and `shape` is the result's.

        for each outer, y and middle:  # the jobs
            for each x and inner, and each vector of channels:
                store epilogue(the sum over the taps of y and x of their weights times the input)

    Cells and weights are [tap, place]. An axis without cells is kept as it is, and one without
    weights has one tap.
    """

    shape: Shape
    width: int

    name = "gather"

    @property
    def jobs(self) -> Grid:
        return self.shape[:3]

    def emit(
        self,
        outer: Index,
        y: Index,
        middle: Index,
        *,
        input: Buffer,
        output: Output,
        **taps: Buffer,
    ) -> None:
        rows, row_weights = self._taps(
            y, input.shape[1], taps.get("y_cells"), taps.get("y_weights")
        )
        for x in loop(self.shape[3]):
            columns, weights = self._taps(
                x, input.shape[3], taps.get("x_cells"), taps.get("x_weights")
            )
            for inner in loop(self.shape[4]):
                destination = output[ravel([outer, y, middle, x, inner], self.shape[:-1])]
                cells = [
                    [input[outer, row, middle, column, inner] for row in rows] for column in columns
                ]
                for channel, lanes in vectors(self.shape[-1], self.width):
                    read = (((cell + channel).load(lanes) for cell in column) for column in cells)
                    blended = (_blend(column, row_weights) for column in read)
                    destination.store(channel, lanes, _blend(blended, weights))

    def _taps(
        self, place: Index, extent: int, cells: Buffer | None, weights: Buffer | None
    ) -> tuple[list[Index], list[Register]]:
        if cells is None:
            return [place], []
        taps = range(cells.shape[0])
        factors = (
            [weights[tap, place].element().splat(self.width) for tap in taps] if weights else []
        )
        return [within(cells[tap, place].element(), extent - 1) for tap in taps], factors


def _blend(values: Iterable[Register], weights: list[Register]) -> Register:
    total, *rest = values
    total = total * weights[0] if weights else total
    for value, weight in zip(rest, weights[1:], strict=True):
        total = fma(value, weight, total)
    return total
