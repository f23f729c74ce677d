"""The importer of TorchScript archives and printed graphs. docs/torchscript.md describes it."""

from netkiln.importers.torchscript import handlers
from netkiln.importers.torchscript.files import FILES, recognizes
from netkiln.importers.torchscript.importer import import_model
