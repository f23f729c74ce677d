"""The importer of `torch.export` archives. docs/pytorch.md describes what it accepts."""

from netkiln.importers.aten import handlers as aten_handlers
from netkiln.importers.export import handlers
from netkiln.importers.export.archive import FILES, recognizes
from netkiln.importers.export.importer import import_model
