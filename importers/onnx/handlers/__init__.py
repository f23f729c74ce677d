"""The operators, by family. Importing a module registers its handlers."""

from netkiln.importers.onnx.handlers import (
    activations,
    arithmetic,
    constants,
    convolution,
    detection,
    indexing,
    microsoft,
    normalization,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    sampling,
    sequences,
    shapes,
    signals,
    transformers,
)
