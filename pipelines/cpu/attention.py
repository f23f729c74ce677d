"""Attention in one pass over the keys, with no tensor of scores."""

from dataclasses import dataclass

import numpy as np

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.functions import rough_exp
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.rows import larger
from netkiln.pipelines.cpu.sharing import pieces
from netkiln.pipelines.cpu.tile import Tile
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, fma, index, where
from netkiln.pipelines.emit.summation import summing
from netkiln.support import Shape

KEYS_AT_ONCE = 128


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    """A job is one block of one head's queries, with a query in each lane.

    So the softmax never crosses lanes, and operands are read by element, whatever their strides.
    """

    heads: Shape
    queries: ChannelBlocks
    tile_rows: int
    scale: float
    zeroes_nan: bool
    mask_replaces: bool

    name = "attention"

    @property
    def jobs(self) -> Grid:
        return *self.heads, self.queries.count

    @property
    def _lanes(self) -> list[Lanes]:
        return Lanes.covering(self.queries.size, self.queries.width)

    def emit(
        self,
        *job: Index,
        query: Buffer,
        keys: Buffer,
        values: Buffer,
        output: Output,
        mask: Buffer | None = None,
    ) -> None:
        *head, block = job
        query, keys, values = (x.within(head) for x in (query, keys, values))
        size, first = self.queries.size, block * self.queries.size
        (depth, length), features = keys.shape, values.shape[1]
        turned, sums = (Buffer.scratch((rows, size), F32) for rows in (depth, features))
        scores = Buffer.scratch((min(length, KEYS_AT_ONCE), size), F32)
        self._turn(query, first, turned, 0, depth)
        for feature in loop(features):
            for lanes in self._lanes:
                sums[feature].store(lanes, self._filled(0))

        # The largest score so far starts finite, so that a masked one weighs 0 and not NaN.
        vectors = len(self._lanes)
        state = [self._filled(float(np.finfo(F32).min))] * vectors + [self._filled(0)] * vectors
        for start, count in pieces(length, KEYS_AT_ONCE, carrying=state):
            bias = mask and mask.within(head)
            peaks = self._score(keys, turned, bias, first, start, count, scores, state[:vectors])
            shrink = [rough_exp(old - new) for old, new in zip(state, peaks, strict=False)]
            added = [self._filled(0)] * vectors
            for key in loop(count, carrying=added):
                for at, lanes in enumerate(self._lanes):
                    power = rough_exp(scores[key].load(lanes) - peaks[at])
                    scores[key].store(lanes, power)
                    added[at] += power
            self._weigh(values, start, count, scores, shrink, sums)
            state[:] = *peaks, *map(fma, state[vectors:], shrink, added)
        self._finish(sums, state[vectors:], head, first, output)

    def _filled(self, number: float) -> Register:
        return Register.constant(number, F32).splat(self.queries.width)

    def _turn(self, matrix: Buffer, first: Index, turned: Buffer, start: Index, count: int) -> None:
        """Copies the block's rows into columns. Past the last query, that one repeats."""
        for lane in loop(self.queries.size):
            row = index(first + lane).minimum(self.queries.channels - 1)
            for at, length in pieces(count, 8):
                for column in range(length):
                    element = matrix[row, start + at + column].element()
                    turned[at + column, lane].set_element(element)

    def _score(
        self,
        keys: Buffer,
        turned: Buffer,
        mask: Buffer | None,
        first: Index,
        start: Index,
        count: int,
        scores: Buffer,
        peaks: list[Register],
    ) -> list[Register]:
        """Returns the new largest scores."""
        if mask and mask.strides[0]:
            self._turn(mask, first, scores, start, count)
        for key, height in pieces(count, self.tile_rows, carrying=peaks):
            tile = Tile(Dot(), height, self._lanes)
            for step in summing(keys.shape[0], tile.sums):
                tile.step([keys[step, start + key + row] for row in range(height)], turned[step])
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(peaks))
                lanes, score = self._lanes[at], product * self.scale
                if mask and mask.strides[0]:
                    score = self._masked(score, scores[key + row].load(lanes))
                elif mask:
                    score = self._masked(
                        score, mask[0, start + key + row].element().splat(lanes.width)
                    )
                scores[key + row].store(lanes, score)
                peaks[at] = larger(peaks[at], score)
        return peaks

    def _masked(self, score: Register, mask: Register) -> Register:
        return where(mask.equals(0), score, mask) if self.mask_replaces else score + mask

    def _weigh(
        self,
        values: Buffer,
        start: Index,
        count: int,
        powers: Buffer,
        shrink: list[Register],
        sums: Buffer,
    ) -> None:
        for feature, height in pieces(values.shape[1], self.tile_rows):
            tile = Tile(Dot(), height, self._lanes)
            for key in loop(count, carrying=tile.sums):
                tile.step(
                    [values[start + key, feature + row] for row in range(height)], powers[key]
                )
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(shrink))
                place, lanes = sums[feature + row], self._lanes[at]
                place.store(lanes, fma(place.load(lanes), shrink[at], product))

    def _finish(
        self, sums: Buffer, totals: list[Register], head: list[Index], first: Index, output: Output
    ) -> None:
        features, queries = sums.shape[0], self.queries.channels
        scales = [total.like(1) / total for total in totals]
        for feature in loop(features):
            for lanes, total, scale in zip(self._lanes, totals, scales, strict=True):
                mean = sums[feature].load(lanes) * scale
                sums[feature].store(lanes, where(total > 0, mean, 0) if self.zeroes_nan else mean)
        for lane in loop(index(queries - first).minimum(self.queries.size)):
            destination = output[ravel([*head, first + lane], (*self.heads, queries))].destination
            for at, length in pieces(features, 8):
                for feature in range(length):
                    (destination + at + feature).set_element(sums[at + feature, lane].element())
