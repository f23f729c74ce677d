"""The operators, by family. Importing a module registers its handlers."""

from netkiln.importers.caffe2.handlers import (
    activations,
    arithmetic,
    control,
    convolution,
    detection,
    fills,
    images,
    int8,
    int8_products,
    lookups,
    masks,
    normalization,
    products,
    proposals,
    recurrent,
    reductions,
    segments,
    shapes,
)
