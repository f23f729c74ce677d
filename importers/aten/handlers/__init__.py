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
    detection,
    distances,
    embeddings,
    functional,
    gradients,
    indexing,
    joining,
    nested,
    normalization,
    packed,
    pooling,
    products,
    properties,
    quantized,
    quantized_functions,
    quantized_layers,
    random,
    recurrent,
    reductions,
    resampling,
    sampling,
    searching,
    selection,
    signals,
    views,
)

# isort: split
# This comes last, since its overloads would take real tensors too.
from netkiln.importers.aten.handlers import complex_numbers
