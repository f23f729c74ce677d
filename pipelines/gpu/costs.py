"""Chooses a product's tiling, by a model of how long a GPU takes. Times are in cycles."""

import functools
import itertools
from collections.abc import Iterator

from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.gpu.dots import WARP, Dot, TensorCoreDot
from netkiln.pipelines.gpu.gemm import SUMMED_IN_A_ROW, Product, shared_granules
from netkiln.pipelines.gpu.memory import GRANULE_BYTES, LANES
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.targets import GpuModel

_REGISTER_TILES = (1, 4), (2, 4), (4, 4), (8, 4), (2, 8), (4, 8), (8, 8)
_SIZES = 4, 8, 16, 32, 64, 128, 256
_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024
_MOST_UNROLLED = 2048  # multiply-adds of a step
_MOST_PREFETCHED = 48  # registers
_MOST_STEPS = 16_384  # lavapipe ends a loop after 65,535


def candidates(gpu: GpuModel, dot: Dot, product: Product) -> Iterator[Tiling]:
    for tiling in tilings(gpu, dot):
        too_tall = tiling.rows >= 2 * max(product.rows, WARP if dot.packed == 2 else 1)
        if too_tall or tiling.columns >= 2 * max(product.columns, WARP if dot.packed == 2 else 4):
            continue
        steps = product.steps(dot, tiling)
        splits = (n for n in _SPLITS if n == 1 or 2 * n <= steps)
        yield from (tiling._replace(splits=n) for n in splits if steps <= n * _MOST_STEPS)


@functools.cache
def tilings(gpu: GpuModel, dot: Dot) -> list[Tiling]:
    found = []
    for (mr, nr), rows, columns, depth, slices in itertools.product(
        _REGISTER_TILES, (1, 2, *_SIZES), _SIZES, _SIZES, (1, 2, *_SIZES)
    ):
        tiling = Tiling(rows, columns, depth, mr, nr, slices)
        if not WARP <= tiling.threads <= gpu.threads or mr * nr > gpu.sums or not dot.fits(tiling):
            continue
        is_short = depth // slices * mr * nr <= _MOST_UNROLLED
        if not is_short or _prefetched(dot, tiling) > _MOST_PREFETCHED:
            continue
        staged = (tiling._replace(stages=stages) for stages in (2, 1))
        found += [t for t in staged if shared_granules(dot, t) * GRANULE_BYTES <= gpu.shared_bytes][
            :1
        ]
    return found


def _prefetched(dot: Dot, tiling: Tiling) -> int:
    """The registers that hold a thread's part of the next step."""
    inputs, weights = (
        ceil_div(n * tiling.depth, LANES * tiling.threads) * LANES
        for n in (tiling.rows, tiling.columns)
    )
    return inputs * (2 if isinstance(dot, TensorCoreDot) else 1) + weights


def _registers(dot: Dot, product: Product, tiling: Tiling) -> int:
    is_long = product.steps(dot, tiling) * tiling.depth // tiling.slices > SUMMED_IN_A_ROW
    sums = tiling.mr * tiling.nr * (2 if is_long and dot.sums.kind == "f" else 1)
    return sums + LANES * tiling.mr + 2 * tiling.nr + _prefetched(dot, tiling) * 3 // 2 + 24


def cycles(gpu: GpuModel, dot: Dot, product: Product, tiling: Tiling) -> float:
    registers = _registers(dot, product, tiling)
    if registers > min(255, 65536 // tiling.threads):
        return float("inf")
    t, warps = tiling, tiling.threads // WARP
    jobs = (
        product.count
        * t.splits
        * ceil_div(product.rows, t.rows)
        * ceil_div(product.columns, t.columns)
    )
    per_core = ceil_div(jobs, gpu.cores)
    resident = min(
        65536 // (registers * t.threads),
        200_000 // (shared_granules(dot, t) * 16),
        64 // warps,
        32,
        per_core,
    )
    length = t.depth // t.slices
    tensor = isinstance(dot, TensorCoreDot)
    loads = length * (t.mr + t.nr) / 4 / (4 if tensor else 1)
    fetch = (
        _prefetched(dot, t) / dot.longest_run(product.channels) * (12 if product.window.size else 6)
    )
    issue = length * t.mr * t.nr / (4 if tensor else 1) + loads + fetch + 10
    busy = max(
        issue * warps / 4,
        loads * warps * 2.5 + _prefetched(dot, t) * warps,
        (t.rows + t.columns) * t.depth * 4 / 35,
    )
    step = ((resident * busy) ** 2 + (500 + issue) ** 2) ** 0.5
    ends = 2000 + resident * t.rows * t.columns * (1 + t.slices) / 16
    total = per_core / resident * (product.steps(dot, t) * step + ends)
    return total + (6000 if t.splits > 1 else 0)


@functools.cache
def best_tiling(gpu: GpuModel, dot: Dot, product: Product) -> Tiling:
    return min(candidates(gpu, dot, product), key=functools.partial(cycles, gpu, dot, product))
