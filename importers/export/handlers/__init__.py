"""Importing a module registers its handlers."""

from netkiln.importers.export.handlers import assertions, python, quantization, strides, training
