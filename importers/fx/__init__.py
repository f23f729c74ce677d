"""The importer of FlexFlow's `.ff` text. docs/flexflow.md describes what it accepts."""

from netkiln.importers.fx import handlers
from netkiln.importers.fx.files import FILES, recognizes
from netkiln.importers.fx.importer import import_model

__all__ = ["FILES", "handlers", "import_model", "recognizes"]
