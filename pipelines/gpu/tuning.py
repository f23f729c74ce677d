"""Chooses a product's tilings by their costs: one, or two if its rows are in symbols."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netkiln.dialect.attributes import with_sizes
from netkiln.pipelines.gpu.costs import MOST_STEPS, Numbers, cycles, tilings
from netkiln.pipelines.gpu.dots import Dot
from netkiln.pipelines.gpu.gemm import Product
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.targets import GpuModel
from netkiln.support import is_fixed
from netkiln.support.sizes import evaluated, indicator, most, symbols_in, typical

_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024
_MOST_ROWS = 65_536  # that are weighed; by then, the best tiling has stopped changing
_LEAST_GAIN = 1.1  # of a second kernel, on average over the numbers of rows


class Choice(NamedTuple):
    tiling: Tiling
    is_used: int = 1  # or a size that is 0 in the runs that another choice takes


@functools.cache
def choices_for(gpu: GpuModel, dot: Dot, product: Product) -> list[Choice]:
    """A depth in symbols is not split, since the number of parts is fixed."""
    sized = with_sizes(product, typical)
    if not is_fixed(product.rows) and sized.depth <= MOST_STEPS:
        return _by_rows(gpu, dot, sized, product.rows)
    table = _table(gpu, dot, _SPLITS if is_fixed(product.depth) else (1,))
    return [Choice(_cheapest(table, cycles(gpu, dot, sized, Tiling(*table.T))))]


def _by_rows(gpu: GpuModel, dot: Dot, product: Product, rows: int) -> list[Choice]:
    """A decoder's one row and a batch of prompts want very different tiles.

    Each doubling of the rows counts alike, and costs add up as logarithms, so that ratios matter.
    """
    table, fewest = _table(gpu, dot, (1,)), evaluated(rows, dict.fromkeys(symbols_in(rows), 1))
    ladder = [max(fewest, 1)]
    while ladder[-1] < min(most(rows), _MOST_ROWS):
        ladder.append(2 * ladder[-1])
    sized = (replace(product, pixels=(count,)) for count in ladder)
    costs = np.log([cycles(gpu, dot, each, Tiling(*table.T)) for each in sized])
    totals = [costs[:cut].sum(0).min() + costs[cut:].sum(0).min() for cut in range(len(ladder))]
    cut = int(np.argmin(totals))
    if totals[0] - totals[cut] < len(ladder) * np.log(_LEAST_GAIN):
        return [Choice(_cheapest(table, costs.sum(0)))]
    are_few = indicator(rows <= ladder[cut - 1] * 3 // 2)
    return [
        Choice(_cheapest(table, costs[:cut].sum(0)), are_few),
        Choice(_cheapest(table, costs[cut:].sum(0)), 1 - are_few),
    ]


def _cheapest(table: Numbers, costs: Numbers) -> Tiling:
    return Tiling(*table[np.argmin(costs)].tolist())


@functools.cache
def _table(gpu: GpuModel, dot: Dot, splits: tuple[int, ...]) -> Numbers:
    return np.array([t._replace(splits=n) for t in tilings(gpu, dot) for n in splits])
