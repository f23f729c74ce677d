"""The importer of FlexFlow's `.ff` text. docs/flexflow.md describes what it accepts."""

from netkiln.importers.flexflow import handlers
from netkiln.importers.flexflow.files import FILES, recognizes
from netkiln.importers.flexflow.importer import import_model
