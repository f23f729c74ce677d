"""The operators, by family. Importing a module registers its handlers."""

from netkiln.importers.caffe2.handlers import (
    activations,
    arithmetic,
    control,
    convolution,
    fills,
    normalization,
    products,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "control",
    "convolution",
    "fills",
    "normalization",
    "products",
    "shapes",
]
