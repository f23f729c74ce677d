"""The operators, by family. Importing a module registers its handlers."""

from netkiln.importers.onnx.handlers import (
    activations,
    arithmetic,
    constants,
    convolution,
    indexing,
    microsoft,
    normalization,
    products,
    quantized,
    recurrent,
    reductions,
    resampling,
    shapes,
)
