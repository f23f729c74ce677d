"""Which kernel runs an op, and with what operands."""

from netkiln.pipelines.cpu.selection import attention, channelwise, minimal_filtering, products
from netkiln.pipelines.cpu.selection.channelwise import call_map
from netkiln.pipelines.cpu.selection.expansion import call_fused, fuses_into
from netkiln.pipelines.cpu.selection.preparation import prepare

__all__ = [
    "attention",
    "call_fused",
    "call_map",
    "channelwise",
    "fuses_into",
    "minimal_filtering",
    "prepare",
    "products",
]
