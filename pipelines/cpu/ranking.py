"""The positions of the largest or smallest elements of rows."""

from dataclasses import dataclass

import numpy as np

from netkiln.dialect.bindings import arith, ir
from netkiln.pipelines.cpu.functions import combine_lanes
from netkiln.pipelines.cpu.memory import Buffer, Lanes, Pointer, vectors
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop, repeat_while, when
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import I32, I64, Index, Register, index, where
from netkiln.support import Kind, minimum

_LEAST, _MOST = int(np.iinfo(I32).min), int(np.iinfo(I32).max)


def _keys(x: Register, *, largest: bool) -> Register:
    """As int32, the better is the larger. NaN is the best, and the two zeros are equal."""
    if x.kind is not Kind.FLOAT:
        return x.convert(I32) ^ (0 if largest else -1)
    bits = (x + 0).bitcast(I32)
    ordered = bits ^ ((bits >> 31) & _MOST)
    return where(x.is_nan(), _MOST, ordered ^ (0 if largest else -1))


@dataclass(frozen=True)
class RowRanking(Kernel):
    """A job is a row of `input`."""

    rows: int
    width: int
    largest: bool

    @property
    def jobs(self) -> Grid:
        return (self.rows,)

    def keys(self, at: Pointer, lanes: Lanes) -> Register:
        return lanes.used_of(_keys(at.load(lanes), largest=self.largest), _LEAST)


@dataclass(frozen=True)
class ArgMaxKernel(RowRanking):
    """best = max(keys);  store the least position whose key is that"""

    name = "arg_max"

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        peaks, firsts = ([Register.constant(n, I32).splat(self.width)] for n in (_LEAST, _MOST))
        for at, lanes in vectors(input.shape[1], self.width, carrying=peaks):
            peaks[0] = peaks[0].maximum(self.keys(input[row, at], lanes))
        best = combine_lanes("maxsi", peaks[0]).splat(self.width)
        steps = ir.DenseElementsAttr.get(np.arange(self.width, dtype=I32), type=best.handle.type)
        numbers = Register(arith.constant(best.handle.type, steps), I32)
        for at, lanes in vectors(input.shape[1], self.width, carrying=firsts):
            positions = numbers + index(at).convert(I32).splat(self.width)
            is_best = self.keys(input[row, at], lanes).equals(best)
            firsts[0] = firsts[0].minimum(where(is_best, positions, _MOST))
        output.destination_of(row).set_element(combine_lanes("minsi", firsts[0]).convert(I64))


@dataclass(frozen=True)
class ColumnArgMaxKernel(Kernel):
    """`input` is [matrix, column, position], and its columns are neighbours, one to a lane."""

    matrices: int
    blocks: ChannelBlocks
    largest: bool

    name = "column_arg_max"

    @property
    def jobs(self) -> Grid:
        return self.matrices, self.blocks.count

    def emit(self, matrix: Index, block: Index, *, input: Buffer, output: Output) -> None:
        column = block * self.blocks.size
        for (lanes,) in self.blocks.cases(block):
            best = [Register.constant(n, I32).splat(lanes.width) for n in (_LEAST, 0)]
            for at in loop(input.shape[2], carrying=best):
                keys = _keys(input[matrix, column, at].load(lanes), largest=self.largest)
                position = index(at).convert(I32).splat(lanes.width)
                best[:] = best[0].maximum(keys), where(keys > best[0], position, best[1])
            output.destination_of(matrix * self.blocks.channels + column).store(
                lanes, best[1].convert(I64)
            )


@dataclass(frozen=True)
class TopKKernel(RowRanking):
    """The result's row is a heap of the best so far, with the worst of them at its root.

        make a heap of the first k elements
        for each later vector, if any of its keys beats the root:
            for each of its elements that does:  replace the root, and sift it down
        sort the heap, and keep only the positions

    An entry has the key in its high half, and the position's complement in its low one.
    """

    k: int

    name = "top_k"

    @property
    def jobs(self) -> Grid:
        return (self.rows * minimum(self.k, 1),)

    def emit(self, row: Index, *, input: Buffer, output: Output) -> None:
        heap, length = output.destination_of(row), input.shape[1]

        def entry(at: Index) -> Register:
            key = _keys(input[row, at].element(), largest=self.largest)
            return (key.convert(I64) << 32) | (index(at).convert(I64) ^ 0xFFFFFFFF)

        for done in loop(self.k):
            at = self.k - 1 - done
            _sift_down(heap, self.k, at, entry(at))
        for at, lanes in vectors(length - self.k, self.width):
            least = (heap.element() >> 32).convert(I32).splat(self.width)
            with when(combine_lanes("or", self.keys(input[row, self.k + at], lanes) > least)):
                for lane in loop(lanes.used):
                    with when((new := entry(self.k + at + lane)) > heap.element()):
                        _sift_down(heap, self.k, 0, new)
        for done in loop(self.k):
            last, worst = self.k - 1 - done, heap.element()
            _sift_down(heap, last, 0, (heap + last).element())
            (heap + last).set_element((worst & 0xFFFFFFFF) ^ 0xFFFFFFFF)


def _sift_down(heap: Pointer, size: Index, hole: Index, entry: Register) -> None:
    """Smaller children move up into the hole, until the entry fits there."""
    state = [index(hole), index(2 * hole + 1)]
    for _ in repeat_while(lambda: state[1] < size, carrying=state):
        hole, left = state
        right = (left + 1).minimum(size - 1)
        children = (heap + left).element(), (heap + right).element()
        child = where(children[1] < children[0], right, left)
        least = children[0].minimum(children[1])
        (heap + hole).set_element(least)
        sinks = least < entry
        state[:] = where(sinks, child, hole), where(sinks, 2 * child + 1, size)
    (heap + state[0]).set_element(entry)
