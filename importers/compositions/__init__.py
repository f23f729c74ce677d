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
)
from netkiln.importers.compositions.indexing import (
    channel_shuffle,
    checked_indices,
    flat_positions,
    gather_batched,
    gather_elements,
    gather_nd,
    positions,
    scatter_elements,
    scatter_nd,
    tile,
)
from netkiln.importers.compositions.products import attention, einsum, matmul
from netkiln.importers.compositions.resampling import (
    PadMode,
    adaptive_mean_pool,
    interpolate,
    pad_or_crop,
)
from netkiln.importers.compositions.statistics import (
    batch_norm,
    extreme_position,
    log_softmax,
    mean,
    neighbourhood_sum,
    scale_and_shift,
    softmax,
    standardize,
)
