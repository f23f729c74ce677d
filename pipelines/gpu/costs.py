"""The tilings of a product that a GPU can run, and a model of the cycles that a core takes.

The model weighs all tilings at once: each field of its `Tiling` is an array.
"""

import itertools
from typing import Any, TypeAlias

import numpy as np

from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.gpu.dots import Dot
from netkiln.pipelines.gpu.gemm import SUMMED_IN_A_ROW, Product, shared_granules
from netkiln.pipelines.gpu.memory import GRANULE_BYTES, LANES, WORD_BYTES, lanes_for
from netkiln.pipelines.gpu.tiling import Tiling
from netkiln.pipelines.gpu.workgroup import WARP
from netkiln.pipelines.targets import GpuModel
from netkiln.support import is_float

Numbers: TypeAlias = Any  # one for each tiling

_REGISTER_TILES = (1, 4), (2, 4), (4, 4), (8, 4), (2, 8), (4, 8), (8, 8)
_POWERS = 1, 2, 4, 8, 16, 32, 64, 128, 256
_MOST_UNROLLED = 1024  # multiply-adds of a thread's step
_MOST_FETCHED = 32  # registers
_FILLING = 2048  # results that keep a core busy, so that the depth need not be split
MOST_STEPS = 16_384  # lavapipe ends a loop after 65,535

# What a core has, and what it does in a cycle.
_REGISTERS, _THREAD_REGISTERS, _SHARED_BYTES, _WARPS = 65_536, 255, 200_000, 64
_REGISTER_STEP = 8  # in which a thread gets them
_ISSUED = 4  # instructions of a warp
_CACHE_BYTES = 35  # from the second-level cache

# In cycles.
_LATENCY = 500  # of a load
_SHARED_LOAD, _SHARED_STORE = 2.2, 4  # of a warp's granules
_START = 2000  # of a workgroup
_LAUNCH = 6000  # of a second kernel


def tilings(gpu: GpuModel, dot: Dot) -> list[Tiling]:
    """Those that the GPU can run, in two stages if it has the shared memory."""
    found = []
    sizes = itertools.product(_POWERS, _POWERS[2:], _POWERS[2:], _REGISTER_TILES, _POWERS)
    for rows, columns, depth, (mr, nr), slices in sizes:
        tiling = Tiling(rows, columns, depth, mr, nr, slices)
        if not WARP <= tiling.threads <= gpu.threads or mr * nr > gpu.sums or not dot.fits(tiling):
            continue
        if depth // slices * mr * nr <= _MOST_UNROLLED and _fetched(dot, tiling) <= _MOST_FETCHED:
            staged = (tiling._replace(stages=stages) for stages in (2, 1))
            found += [t for t in staged if _shared_bytes(dot, t) <= gpu.shared_bytes][:1]
    return found


def cycles(gpu: GpuModel, dot: Dot, product: Product, t: Tiling) -> Numbers:
    """Infinite for a tiling that would spill registers, or splits without need."""
    registers, steps, warps = _registers(dot, product, t), product.steps(dot, t), t.threads // WARP
    tiles = ceil_div(product.rows, t.rows) * ceil_div(product.columns, t.columns)
    jobs = ceil_div(product.count * tiles * t.splits, gpu.cores)
    room = register_room(dot, product, t), _SHARED_BYTES // _shared_bytes(dot, t)
    resident = np.minimum.reduce([jobs, *room, _WARPS // warps]).clip(1)
    alone, busy = _step_cycles(dot, product, t)
    step = np.hypot(_LATENCY + alone, resident * busy)
    stores = t.rows * t.columns * WORD_BYTES * (1 + t.slices / 4) / _CACHE_BYTES
    total = jobs / resident * (_START + steps * step) + jobs * stores
    total += np.where(t.splits > 1, _LAUNCH + jobs * stores, 0)
    fits = (registers <= _THREAD_REGISTERS) & (room[0] > 0) & (steps <= MOST_STEPS)
    is_small = product.count * product.rows * product.columns < gpu.cores * _FILLING
    may_split = (steps > 1) & (is_small or product.depth > MOST_STEPS)
    return np.where(fits & ((t.splits == 1) | may_split), total, np.inf)


def register_room(dot: Dot, product: Product, t: Tiling) -> Numbers:
    """How many workgroups a core has the registers for. Each issuing unit has a part of them."""
    per_warp = ceil_div(_registers(dot, product, t), _REGISTER_STEP) * _REGISTER_STEP * WARP
    return _REGISTERS // _ISSUED // per_warp * _ISSUED * WARP // t.threads


def _step_cycles(dot: Dot, product: Product, t: Tiling) -> tuple[Numbers, Numbers]:
    """How long a warp would take alone, and how long a workgroup keeps the busiest unit."""
    words, warps = t.depth // t.slices * dot.live / dot.stride, t.threads // WARP
    shared_loads, granules = words * (t.mr + t.nr) / LANES, _fetched(dot, t) / LANES
    addressing = _loads(dot, product, t) * (12 if product.window.size else 6)
    instructions = words * t.mr * t.nr + shared_loads + addressing
    units = (
        instructions * warps / _ISSUED,
        (shared_loads * _SHARED_LOAD + granules * _SHARED_STORE) * warps,
        granules * GRANULE_BYTES * t.threads / _CACHE_BYTES,
    )
    return instructions, np.linalg.norm(units, 3, axis=0)


def _granules(t: Tiling) -> tuple[Numbers, Numbers]:
    """That a thread copies in a step, of the input and of the weights."""
    each = LANES * t.threads
    return ceil_div(t.rows * t.depth, each), ceil_div(t.columns * t.depth, each)


def _fetched(dot: Dot, t: Tiling) -> Numbers:
    """The registers that hold a thread's part of the next step."""
    inputs, weights = _granules(t)
    return (inputs * dot.held + weights) * LANES


def _loads(dot: Dot, product: Product, t: Tiling) -> Numbers:
    inputs, weights = _granules(t)
    runs = LANES * dot.packed // dot.longest_run(product.channels)
    return inputs * runs + weights * (LANES // lanes_for(product.columns))


def _registers(dot: Dot, product: Product, t: Tiling) -> Numbers:
    """A little more than `ptxas` was seen to need."""
    is_long = product.steps(dot, t) * t.depth // t.slices > SUMMED_IN_A_ROW
    sums = t.mr * t.nr * (1 + is_long * is_float(dot.sums))
    addresses = _loads(dot, product, t) * (7 if product.window.size else 3)
    return sums + LANES * t.mr + 2 * t.nr + _fetched(dot, t) + addresses + 28


def _shared_bytes(dot: Dot, t: Tiling) -> Numbers:
    return shared_granules(dot, t) * GRANULE_BYTES
