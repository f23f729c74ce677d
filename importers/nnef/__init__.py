"""The NNEF importer. docs/nnef.md describes what it accepts."""

from netkiln.importers.nnef import handlers
from netkiln.importers.nnef.container import FILES, recognizes
from netkiln.importers.nnef.importer import import_model
