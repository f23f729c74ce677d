"""Which kernel runs an op, and with what operands."""

from netkiln.pipelines.gpu.selection import attention, lines, products
from netkiln.pipelines.gpu.selection.encoding import prepare
from netkiln.pipelines.gpu.selection.pixels import call_map

__all__ = ["attention", "call_map", "lines", "prepare", "products"]
