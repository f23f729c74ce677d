"""The importer of ONNX. docs/onnx.md describes what it accepts."""

from netkiln.importers.onnx import handlers
from netkiln.importers.onnx.files import FILES, recognizes
from netkiln.importers.onnx.importer import import_model
