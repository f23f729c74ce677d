"""Layers whose statistics show that a module was exported in training mode."""

from typing import Any

from netkiln.importers.aten.handlers.normalization import refuse_training
from netkiln.importers.aten.registry import call
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.registry import handles


@handles("aten::batch_norm", "aten::instance_norm")
def batch_norm(
    b: ExportBuilder, x: Any, gain: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Any:
    refuse_training(mean is not None and rest[0])
    return call(b, b.operator, [x, gain, bias, mean, variance, *rest])
