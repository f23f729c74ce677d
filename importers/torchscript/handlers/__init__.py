"""The operators, by family. Importing a module registers its handlers."""

# These come first, since an overload for tensors would take plain numbers too.
from netkiln.importers.torchscript.handlers import containers, numbers

# isort: split

from netkiln.importers.torchscript.handlers import (
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    embeddings,
    glow,
    indexing,
    joining,
    language,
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
