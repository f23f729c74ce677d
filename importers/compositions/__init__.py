"""Functions that are no ops of the dialect, composed once for every importer."""

from netkiln.importers.compositions.formulas import (
    acos,
    acosh,
    asin,
    asinh,
    atanh,
    cosh,
    elu,
    floor_divide,
    floor_mod,
    gelu,
    hard_swish,
    leaky_relu,
    mish,
    power,
    product,
    relu,
    round_half_away,
    round_half_up,
    sigmoid,
    sign,
    silu,
    sinh,
    softplus,
    tan,
    total,
    truncate,
    truncated_mod,
)
from netkiln.importers.compositions.indexing import (
    channel_shuffle,
    checked_indices,
    flat_positions,
    gather_batched,
    gather_elements,
    gather_nd,
    pieces,
    positions,
    repeat,
    scatter_elements,
    scatter_nd,
    split,
    split_evenly,
    tile,
    top_k,
    triangle,
)
from netkiln.importers.compositions.pooling import (
    adaptive_pool,
    ceil_mode_overhang,
    max_pool,
    max_pool_positions,
    mean_pool,
)
from netkiln.importers.compositions.precision import in_float32
from netkiln.importers.compositions.products import attention, einsum, linear, matmul
from netkiln.importers.compositions.recurrence import Step, recur
from netkiln.importers.compositions.resampling import (
    PadMode,
    depth_to_space,
    interpolate,
    pad_or_crop,
    space_to_depth,
)
from netkiln.importers.compositions.statistics import (
    batch_norm,
    extreme_position,
    group_norm,
    log_softmax,
    log_sum_exp,
    mean,
    neighbourhood_sum,
    scale_and_shift,
    softmax,
    standardize,
)
