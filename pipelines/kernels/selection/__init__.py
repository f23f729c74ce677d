"""Which kernel runs an op, and with what operands."""

from netkiln.pipelines.kernels.selection import attention, channelwise, minimal_filtering, products
from netkiln.pipelines.kernels.selection.channelwise import call_map
from netkiln.pipelines.kernels.selection.expansion import call_fused, fuses_into
from netkiln.pipelines.kernels.selection.preparation import prepare
from netkiln.pipelines.kernels.selection.registry import call_kernel, has_kernel

__all__ = [
    "attention",
    "call_fused",
    "call_kernel",
    "call_map",
    "channelwise",
    "fuses_into",
    "has_kernel",
    "minimal_filtering",
    "prepare",
    "products",
]
