"""The operators, by family. Importing a module registers its handlers."""

# This comes first, since an overload for tensors would take plain numbers too.
from netkiln.importers.aten.handlers import numbers

# isort: split
from netkiln.importers.aten.handlers import (
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    embeddings,
    indexing,
    joining,
    nested,
    normalization,
    pooling,
    products,
    properties,
    quantized,
    recurrent,
    reductions,
    resampling,
    views,
)
