"""Which kernel runs an op, and with what operands."""

from netkiln.pipelines.gpu.selection import attention, lines, products
from netkiln.pipelines.gpu.selection.pixels import call_map
from netkiln.pipelines.gpu.selection.preparation import prepare

__all__ = ["attention", "call_map", "lines", "prepare", "products"]
