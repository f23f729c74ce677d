"""Attention in one pass over the keys, with an online softmax and no tensor of scores."""

from dataclasses import dataclass

import numpy as np

from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.functions import rough_exp
from netkiln.pipelines.cpu.lone_query import KEYS_AT_ONCE, attend
from netkiln.pipelines.cpu.memory import Buffer, Lanes
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.rows import larger
from netkiln.pipelines.cpu.sharing import pieces, runs
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, fma, index
from netkiln.pipelines.emit.summation import summing
from netkiln.support import Shape, possibly
from netkiln.support.sizes import most


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    """A job is NR queries of one head, with a query in each lane, so the softmax crosses no lanes.

        pack the queries as [depth, NR]
        for each block of keys:
            scores[keys, NR] = scale * keysᵀ @ queries + mask  # the microkernel, MR keys at a time
            new = max(maxima, scores);  rescale = exp(maxima - new);  maxima = new
            powers = exp(scores - maxima);  totals = totals * rescale + sum(powers)
            sums[features, NR] = sums * rescale + valuesᵀ @ powers  # the microkernel again
        store sums / totals, element by element and so without an epilogue

    Keys and values are broadcast from where they lie, whatever their strides. A job with few
    queries, as in a decoder's step, takes them one by one instead.
    """

    heads: Shape
    queries: ChannelBlocks
    mr: int
    scoring: Scoring
    has_dense_rows: bool  # of queries, keys and values, which `attend` needs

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
        first, mask = block * self.queries.size, mask and mask.within(head)
        count, few = self.queries.channels, self.queries.width - 1
        left = index(count - first)
        in_turn = self.has_dense_rows and possibly(count <= few)
        if in_turn:
            with when(left <= few):
                for at in loop(count, start=first):
                    row = ravel([*head, at], (*self.heads, count))
                    operands = query.within([at]), keys, values, mask and mask.within([at])
                    attend(self.scoring, self.queries.width, *operands, output[row].destination)
        if not in_turn or possibly(count > few):
            with when(left > few if in_turn else None):
                self._in_lanes(head, first, query, keys, values, mask, output)

    def _in_lanes(
        self,
        head: list[Index],
        first: Index,
        query: Buffer,
        keys: Buffer,
        values: Buffer,
        mask: Buffer | None,
        output: Output,
    ) -> None:
        size = self.queries.size
        (depth, length), features = keys.shape, values.shape[1]
        packed, sums = (Buffer.scratch((rows, size), F32) for rows in (depth, features))
        scores = Buffer.scratch((min(most(length), KEYS_AT_ONCE), size), F32)
        self._pack(query, first, packed, 0, depth)
        for feature in loop(features):
            for lanes in self._lanes:
                sums[feature].store(lanes, self._filled(0))

        # The largest score so far starts finite, so that a masked one weighs 0 and not NaN.
        vectors = len(self._lanes)
        state = [self._filled(float(np.finfo(F32).min))] * vectors + [self._filled(0)] * vectors
        for start, count in runs(length, KEYS_AT_ONCE, carrying=state):
            maxima = self._score(keys, packed, mask, first, start, count, scores, state[:vectors])
            rescale = [rough_exp(old - new) for old, new in zip(state, maxima, strict=False)]
            added = [self._filled(0)] * vectors
            for key in loop(count, carrying=added):
                for at, lanes in enumerate(self._lanes):
                    power = rough_exp(scores[key].load(lanes) - maxima[at])
                    scores[key].store(lanes, power)
                    added[at] += power
            self._add_values(values, start, count, scores, rescale, sums)
            state[:] = *maxima, *map(fma, state[vectors:], rescale, added)
        self._finish(sums, state[vectors:], head, first, output)

    def _filled(self, number: float) -> Register:
        return Register.constant(number, F32).splat(self.queries.width)

    def _pack(
        self, matrix: Buffer, first: Index, packed: Buffer, start: Index, count: Index
    ) -> None:
        """Transposes the block's rows. Past the last query, that one repeats."""
        for lane in loop(self.queries.size):
            row = index(first + lane).minimum(self.queries.channels - 1)
            for at, length in pieces(count, 8):
                for column in range(length):
                    element = matrix[row, start + at + column].element()
                    packed[at + column, lane].set_element(element)

    def _score(
        self,
        keys: Buffer,
        packed: Buffer,
        mask: Buffer | None,
        first: Index,
        start: Index,
        count: Index,
        scores: Buffer,
        maxima: list[Register],
    ) -> list[Register]:
        """Returns the new largest scores."""
        if mask and mask.strides[0]:
            self._pack(mask, first, scores, start, count)
        for key, height in pieces(count, self.mr, carrying=maxima):
            tile = Microkernel(Dot(), height, self._lanes)
            for step in summing(keys.shape[0], tile.sums):
                tile.step([keys[step, start + key + row] for row in range(height)], packed[step])
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(maxima))
                lanes, score = self._lanes[at], product * self.scoring.scale
                if mask and mask.strides[0]:
                    score = self.scoring.masked(score, scores[key + row].load(lanes))
                elif mask:
                    shared = mask[0, start + key + row].element().splat(lanes.width)
                    score = self.scoring.masked(score, shared)
                scores[key + row].store(lanes, score)
                maxima[at] = larger(maxima[at], score)
        return maxima

    def _add_values(
        self,
        values: Buffer,
        start: Index,
        count: Index,
        powers: Buffer,
        rescale: list[Register],
        sums: Buffer,
    ) -> None:
        for feature, height in pieces(values.shape[1], self.mr):
            tile = Microkernel(Dot(), height, self._lanes)
            for key in loop(count, carrying=tile.sums):
                tile.step(
                    [values[start + key, feature + row] for row in range(height)], powers[key]
                )
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(rescale))
                place, lanes = sums[feature + row], self._lanes[at]
                place.store(lanes, fma(place.load(lanes), rescale[at], product))

    def _finish(
        self, sums: Buffer, totals: list[Register], head: list[Index], first: Index, output: Output
    ) -> None:
        features, queries = sums.shape[0], self.queries.channels
        scales = [total.like(1) / total for total in totals]
        for feature in loop(features):
            for lanes, total, scale in zip(self._lanes, totals, scales, strict=True):
                mean = sums[feature].load(lanes) * scale
                sums[feature].store(lanes, self.scoring.guarded(mean, total))
        for lane in loop(index(queries - first).minimum(self.queries.size)):
            destination = output[ravel([*head, first + lane], (*self.heads, queries))].destination
            for at, length in pieces(features, 8):
                for feature in range(length):
                    (destination + at + feature).set_element(sums[at + feature, lane].element())
