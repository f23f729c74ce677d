"""Attention in one pass over the keys, with an online softmax and no tensor of scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netkiln.pipelines.cpu.copying import copy_matrix
from netkiln.pipelines.cpu.dots import Dot
from netkiln.pipelines.cpu.functions import weight_of
from netkiln.pipelines.cpu.lone_query import KEYS_AT_ONCE, attend
from netkiln.pipelines.cpu.memory import Buffer, Lanes, spread_out
from netkiln.pipelines.cpu.microkernel import Microkernel
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.rows import larger
from netkiln.pipelines.cpu.sharing import pieces, runs, share
from netkiln.pipelines.cpu.tiling import ChannelBlocks
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.kernel import Grid, Kernel
from netkiln.pipelines.emit.register import F32, Index, Register, fma, index
from netkiln.support import Shape, minimum, possibly
from netkiln.support.sizes import indicator, most


class _Panel(NamedTuple):
    """What is kept for NR queries, with a query in each lane."""

    queries: Buffer  # [depth, NR]
    sums: Buffer  # [feature, NR]
    softmax: Buffer  # the largest scores so far, and the totals of their powers


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    """A panel is NR queries of one head, one in each lane, so that the softmax crosses no lanes.

        for each head, and each few panels:  # the jobs
            pack each panel's queries as [depth, NR]
            for each block of keys:
                pack its keys and values, which then stay in the cache for each panel:
                    scores[keys, NR] = scale * keysᵀ @ queries + mask  # the microkernel
                    new = max(maxima, scores);  rescale = exp(maxima - new);  maxima = new
                    powers = exp(scores - maxima);  totals = totals * rescale + sum(powers)
                    sums[features, NR] = sums * rescale + valuesᵀ @ powers  # the microkernel again
            store sums / totals, transposed and so without an epilogue

    A few queries that fill no panel, as in a decoder's step, go one by one in a last job.
    """

    dot: Dot
    heads: Shape
    queries: ChannelBlocks
    panels_per_job: int
    mr: int
    scoring: Scoring
    result_strides: Shape
    has_dense_rows: bool  # of queries, keys and values, which `attend` needs

    name = "attention"

    @property
    def _lone(self) -> int:
        """How many queries go one by one."""
        rest = self.queries.channels % self.queries.size
        return rest * indicator(rest < self.queries.width) if self.has_dense_rows else 0

    @property
    def _panels(self) -> int:
        return ceil_div(self.queries.channels - self._lone, self.queries.size)

    @property
    def _parts(self) -> int:
        return ceil_div(self._panels, self.panels_per_job)

    @property
    def jobs(self) -> Grid:
        return *self.heads, self._parts + minimum(self._lone, 1)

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
        (*head, part), count = job, self.queries.channels
        query, keys, values = (x.within(head) for x in (query, keys, values))
        mask = mask and mask.within(head)
        results = output.laid_out(
            (*self.heads, count, values.shape[1]), self.result_strides
        ).within(head)
        if possibly(self._lone > 0):
            with when(index(part) >= self._parts):
                for at in loop(count, start=count - self._lone):
                    operands = query.within([at]), keys, values, mask and mask.within([at])
                    attend(self.scoring, self.queries.width, *operands, results[at])
        if possibly(self._panels > 0):
            with when(index(part) < self._parts):
                start, stop = share(part, self._parts, self._panels)
                self._in_lanes(start, stop - start, query, keys, values, mask, results)

    def _in_lanes(
        self,
        first_panel: Index,
        panels: Index,
        query: Buffer,
        keys: Buffer,
        values: Buffer,
        mask: Buffer | None,
        results: Buffer,
    ) -> None:
        (depth, length), features, size = keys.shape, values.shape[1], self.queries.size
        held = [
            Buffer.scratch((self.panels_per_job, rows, size), F32) for rows in (depth, features, 2)
        ]
        block = min(most(length), KEYS_AT_ONCE)
        near = [Buffer.scratch((block, spread_out(n, F32)), F32) for n in (depth, features)]
        scores = Buffer.scratch((block, size), F32)

        def each_panel() -> Iterator[tuple[_Panel, Index, Index]]:
            for number in loop(panels):
                first = (first_panel + number) * size
                used = (
                    size
                    if self.queries.channels % size == 0
                    else index(self.queries.channels - first).minimum(size)
                )
                yield _Panel(*(x.within([number]) for x in held)), first, used

        for panel, first, used in each_panel():
            self._start(panel)
            self._pack(query, (first, 0), (used, depth), panel.queries.transposed())
        for start, count in runs(length, KEYS_AT_ONCE, carrying=[]):
            self._pack(keys.transposed(), (start, 0), (count, depth), near[0])
            self._pack(values, (start, 0), (count, features), near[1])
            for panel, first, used in each_panel():
                if mask and mask.strides[0]:
                    self._pack(mask, (first, start), (used, count), scores.transposed())
                shared = mask and replace(mask, start=mask[0, start])
                maxima = self._score(near[0], panel, shared, count, scores)
                rescale = self._exponentiate(panel, maxima, count, scores)
                self._add_values(near[1], count, scores, rescale, panel.sums)
        for panel, first, used in each_panel():
            self._divide(panel)
            self._pack(
                panel.sums.transposed(),
                (0, 0),
                (used, features),
                replace(results, start=results[first]),
            )

    def _filled(self, number: float) -> Register:
        return Register.constant(number, F32).splat(self.queries.width)

    def _pack(
        self,
        matrix: Buffer,
        corner: tuple[Index, Index],
        shape: tuple[Index, Index],
        target: Buffer,
    ) -> None:
        source, (rows, columns) = replace(matrix, start=matrix[corner]), shape
        if target.strides[1] != 1:
            source, target, rows, columns = source.transposed(), target.transposed(), columns, rows
        copy_matrix(source, target, (0, rows), (0, columns), self.queries.width)

    def _start(self, panel: _Panel) -> None:
        """The largest score so far starts finite, so that a masked one weighs 0 and not NaN."""
        for matrix in panel:
            for row in loop(matrix.shape[0]):
                for lanes in self._lanes:
                    matrix[row].store(lanes, self._filled(0))
        for lanes in self._lanes:
            panel.softmax[0].store(lanes, self._filled(float(np.finfo(F32).min)))

    def _score(
        self, keys: Buffer, panel: _Panel, mask: Buffer | None, count: Index, scores: Buffer
    ) -> list[Register]:
        """Returns the new largest scores. A mask that differs by query is in `scores` already."""
        maxima = [panel.softmax[0].load(lanes) for lanes in self._lanes]
        for key, height in pieces(count, self.mr, carrying=maxima):
            tile = Microkernel(self.dot, height, self._lanes)
            rows = [keys[key + row] for row in range(height)]
            tile.accumulate(rows, panel.queries.start, panel.queries.shape[0], self.queries.size)
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(maxima))
                lanes, score = self._lanes[at], product * self.scoring.scale
                if mask and mask.strides[0]:
                    score = self.scoring.masked(score, scores[key + row].load(lanes))
                elif mask:
                    score = self.scoring.masked(
                        score, mask[0, key + row].element().splat(lanes.width)
                    )
                scores[key + row].store(lanes, score)
                maxima[at] = larger(maxima[at], score)
        return maxima

    def _exponentiate(
        self, panel: _Panel, maxima: list[Register], count: Index, scores: Buffer
    ) -> list[Register]:
        """Turns the scores into powers. Returns what the earlier sums must be multiplied by."""
        added = [self._filled(0)] * len(maxima)
        for key in loop(count, carrying=added):
            for at, lanes in enumerate(self._lanes):
                scores[key].store(lanes, power := weight_of(scores[key].load(lanes) - maxima[at]))
                added[at] += power
        rescale = []
        for lanes, new, more in zip(self._lanes, maxima, added, strict=True):
            largest, total = panel.softmax[0], panel.softmax[1]
            rescale.append(weight_of(largest.load(lanes) - new))
            largest.store(lanes, new)
            total.store(lanes, fma(total.load(lanes), rescale[-1], more))
        return rescale

    def _add_values(
        self, values: Buffer, count: Index, powers: Buffer, rescale: list[Register], sums: Buffer
    ) -> None:
        for feature, height in pieces(sums.shape[0], self.mr):
            tile = Microkernel(self.dot, height, self._lanes)
            columns = [values[0, feature + n] for n in range(height)]
            most_keys, size = powers.shape
            tile.accumulate(
                columns, powers.start, count, size, most=most_keys, stride=values.strides[0]
            )
            for number, product in enumerate(tile.sums):
                row, at = divmod(number, len(rescale))
                place, lanes = sums[feature + row], self._lanes[at]
                place.store(lanes, fma(place.load(lanes), rescale[at], product))

    def _divide(self, panel: _Panel) -> None:
        for lanes in self._lanes:
            scale = 1 / (total := panel.softmax[1].load(lanes))
            for feature in loop(panel.sums.shape[0]):
                mean = panel.sums[feature].load(lanes) * scale
                panel.sums[feature].store(lanes, self.scoring.guarded(mean, total))
