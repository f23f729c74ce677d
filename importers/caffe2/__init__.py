"""The Caffe2 importer. docs/caffe2.md describes what it accepts."""

from netkiln.importers.caffe2 import handlers
from netkiln.importers.caffe2.files import FILES, recognizes
from netkiln.importers.caffe2.importer import import_model
