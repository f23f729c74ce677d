"""The operators, by family. Importing a module registers its handlers."""

from netkiln.importers.flexflow.handlers import (
    activations,
    arithmetic,
    indexing,
    layers,
    pooling,
    shapes,
    stored,
)
