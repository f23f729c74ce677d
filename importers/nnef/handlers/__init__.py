"""Importing this package registers every operation's handler."""

from netkiln.importers.nnef.handlers import (
    activations,
    arithmetic,
    convolution,
    normalization,
    pooling,
    products,
    quantization,
    reductions,
    regions,
    resampling,
    sampling,
    shapes,
    tract,
    tract_indexing,
    tract_recurrent,
    tract_sampling,
    tract_signals,
)
