"""Attention in one pass over the keys, with an online softmax."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from netkiln.dialect.bindings import math
from netkiln.pipelines.emit.attention import Scoring
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div, ravel
from netkiln.pipelines.emit.kernel import Grid
from netkiln.pipelines.emit.register import F32, Index, Register, fma, where
from netkiln.pipelines.gpu.memory import LANES, Buffer, all_of, below, clamped, guarded, lanes_for
from netkiln.pipelines.gpu.output import Output, Run
from netkiln.pipelines.gpu.workgroup import GpuKernel, Shared, Team, barrier, cells, thread_id
from netkiln.support import Shape


class _Tile(NamedTuple):
    """A matrix in shared memory, whose columns count granules."""

    shared: Shared
    rows: int
    columns: int

    @classmethod
    def allocate(cls, rows: int, columns: int) -> Self:
        return cls(Shared.allocate(rows * (columns | 1), F32), rows, columns)

    def at(self, row: Index, column: Index) -> Index:
        return row * (self.columns | 1) + column  # an odd pitch spreads rows over the banks

    def load(self, row: Index, column: Index) -> list[Register]:
        return self.shared.load(self.at(row, column))

    def copy(self, source: Buffer, head: Sequence[Index], first: Index, threads: int) -> None:
        """Zeros fill what lies outside the source."""
        rows, columns = source.shape[-2:]
        lanes, loaded = lanes_for(columns), []
        for cell in cells(self.rows, self.columns, threads):
            row, granule = first + cell.row, list[Register]()
            for start in range(0, LANES, lanes):
                column = cell.column * LANES + start
                inside = below(row, rows, self.rows), below(column, columns, self.columns * LANES)
                load = functools.partial(source.load, source[*head, row, column], lanes)
                granule += guarded((cell.exists, *inside), load, _zeros(lanes))
            loaded.append((cell, granule))
        for cell, granule in loaded:
            cell.store(self.shared, self.at(cell.row, cell.column), granule)


@dataclass(frozen=True)
class AttentionKernel(GpuKernel):
    """`query`, `keys` and `values` are [head..., position, feature]. A job is a block of queries.

    A team of threads shares `mr` queries. Each has four of a block's keys, and some features.

    copy the queries to shared memory
    for each block of keys:
        copy the keys and their values to shared memory
        scores = scale * queries @ keys + mask
        powers = exp(scores - the largest score so far), in shared memory
        sums = sums * exp(the old largest score - the new) + powers @ values
    store sums / the total of the powers
    """

    team_size: int
    mr: int
    heads: Shape
    queries: int
    depth: int
    features: int
    scoring: Scoring

    name = "attention"

    @property
    def jobs(self) -> Grid:
        return *self.heads, ceil_div(self.queries, self._query_block)

    @property
    def shared_granules(self) -> int:
        for_teams = 2 * self.mr * self.threads // LANES
        return sum(rows * (columns | 1) for rows, columns in self._tiles) + for_teams

    @property
    def nr(self) -> int:
        """How many features a thread sums."""
        return ceil_div(self.features, LANES * self.team_size) * LANES

    @property
    def _query_block(self) -> int:
        return self.threads // self.team_size * self.mr

    @property
    def key_block(self) -> int:
        return self.team_size * LANES

    @property
    def _tiles(self) -> list[tuple[int, int]]:
        """Of the queries, keys, values and powers."""
        queries, keys, depth = self._query_block, self.key_block, ceil_div(self.depth, LANES)
        features = self.nr // LANES * self.team_size
        return [(queries, depth), (keys, depth), (keys, features), (queries, self.team_size)]

    @property
    def _team(self) -> Team:
        return Team(self.team_size, 1, self.threads)

    def _rows(self) -> list[Register]:
        teams = self.threads // self.team_size
        return [thread_id() // self.team_size + n * teams for n in range(self.mr)]

    def _spread(self, member: Index, count: int) -> list[Index]:
        """A member's keys, or its granules of features."""
        return [member + n * self.team_size for n in range(count)]

    def emit(
        self,
        *job: Index,
        query: Buffer,
        keys: Buffer,
        values: Buffer,
        output: Output,
        mask: Buffer | None = None,
    ) -> None:
        (*head, block), length, mr, team = job, keys.shape[-2], self.mr, self._team
        query_tile, key_tile, value_tile, powers = (_Tile.allocate(*size) for size in self._tiles)
        query_tile.copy(query, head, block * self._query_block, self.threads)
        queries = [block * self._query_block + row for row in self._rows()]

        # The largest score so far starts finite, so that a masked one weighs 0 and not NaN.
        state = [Register.constant(np.finfo(F32).min, F32)] * mr + _zeros(mr + mr * self.nr)
        for step in loop(ceil_div(length, self.key_block), carrying=state):
            first = step * self.key_block
            key_tile.copy(keys, head, first, self.threads)
            value_tile.copy(values, head, first, self.threads)
            barrier()
            products = iter(self._products(query_tile, key_tile))
            own_keys = self._spread(first + team.member, LANES)
            scores = [
                [self._score(next(products), mask, head, q, k, length) for k in own_keys]
                for q in queries
            ]
            shrinks = self._exponentiate(scores, state, powers)
            barrier()
            for at, added in enumerate(self._weighed(powers, value_tile)):
                state[2 * mr + at] = fma(state[2 * mr + at], shrinks[at // self.nr], added)
            barrier()
        totals = team.all_reduce("sum", state[mr : 2 * mr])
        self._finish(output, head, queries, totals, state[2 * mr :])

    def _products(self, queries: _Tile, keys: _Tile) -> list[Register]:
        sums = _zeros(self.mr * LANES)
        for granule in loop(queries.columns, carrying=sums):
            lhs = [queries.load(row, granule) for row in self._rows()]
            rhs = [keys.load(key, granule) for key in self._spread(self._team.member, LANES)]
            for lane in range(LANES):
                factors = ((q[lane], k[lane]) for q in lhs for k in rhs)
                sums[:] = (fma(*pair, total) for pair, total in zip(factors, sums, strict=True))
        return sums

    def _score(
        self,
        product: Register,
        mask: Buffer | None,
        head: Sequence[Index],
        query: Index,
        key: Index,
        length: int,
    ) -> Register:
        score = product * self.scoring.scale
        if mask is not None:
            row = clamped(query, self.queries, self._query_block)
            (bias,) = mask.load(mask[*head, row, clamped(key, length, self.key_block)])
            score = self.scoring.masked(score, bias)
        exists = below(key, length, self.key_block)
        return score if exists is None else where(exists, score, -np.inf)

    def _exponentiate(
        self, scores: list[list[Register]], state: list[Register], tile: _Tile
    ) -> list[Register]:
        """Updates the largest scores and the totals. Returns by how much earlier sums shrink."""
        own = [functools.reduce(Register.maximum, row, state[at]) for at, row in enumerate(scores)]
        peaks, shrinks = self._team.all_reduce("max", own), []
        for at, (row, peak) in enumerate(zip(self._rows(), peaks, strict=True)):
            powers = [(score - peak).apply(math.exp) for score in scores[at]]
            tile.shared.store(tile.at(row, self._team.member), powers)
            shrinks.append((state[at] - peak).apply(math.exp))
            total = fma(state[self.mr + at], shrinks[at], sum(powers[1:], powers[0]))
            state[at], state[self.mr + at] = peak, total
        return shrinks

    def _weighed(self, powers: _Tile, values: _Tile) -> list[Register]:
        sums = _zeros(self.mr * self.nr)
        granules = self._spread(self._team.member, self.nr // LANES)
        for member in loop(self.team_size, carrying=sums):
            lhs = [powers.load(row, member) for row in self._rows()]
            for lane, key in enumerate(self._spread(member, LANES)):
                rhs = [x for granule in granules for x in values.load(key, granule)]
                factors = ((power[lane], value) for power in lhs for value in rhs)
                sums[:] = (fma(*pair, total) for pair, total in zip(factors, sums, strict=True))
        return sums

    def _finish(
        self,
        output: Output,
        head: Sequence[Index],
        queries: Sequence[Index],
        totals: list[Register],
        sums: list[Register],
    ) -> None:
        lanes = lanes_for(self.features)
        for at, (query, total) in enumerate(zip(queries, totals, strict=True)):
            scale, down = 1 / total, (query, self.queries, self._query_block)
            means = [x * scale for x in sums[at * self.nr : (at + 1) * self.nr]]
            means = [self.scoring.guarded(mean, total) for mean in means]
            row = ravel([*head, clamped(*down)], (*self.heads, self.queries))
            for start in range(0, self.nr, lanes):
                granule = self._team.member + start // LANES * self.team_size
                across = granule * LANES + start % LANES, self.features, self.nr * self.team_size
                is_wanted = all_of(below(*down), below(*across))
                output.store(
                    Run(row, clamped(*across, lanes), means[start : start + lanes], is_wanted)
                )


def _zeros(count: int) -> list[Register]:
    return [Register.constant(0, F32)] * count
