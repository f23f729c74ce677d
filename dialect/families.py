"""Kinds of work, by which reports and drawings sort nodes."""

from collections.abc import Iterable

from netkiln.dialect import ops
from netkiln.dialect.op import Op
from netkiln.dialect.ops.contractions import Multiplying

# The most telling comes first.
_FAMILIES: dict[str, tuple[type[Op], ...]] = {
    "convolution": (ops.Filtered,),
    "matmul": (Multiplying, ops.Attention, ops.Loop),
    "pooling": (ops.Windowed, ops.RoiAlign),
    "reduction": (
        ops.Reduce,
        ops.Softmax,
        ops.LayerNorm,
        ops.GroupNorm,
        ops.Cumsum,
        ops.TopK,
        ops.NonMaxSuppression,
    ),
    "lookup": (ops.Gather, ops.Resample, ops.Scatter, ops.SegmentReduce),
    "quantization": (
        ops.Quantize,
        ops.Dequantize,
        ops.DequantizeBlocks,
        ops.Requantize,
        ops.QuantizedAdd,
    ),
    "elementwise": (ops.Elementwise,),
}


def family_of(parts: Iterable[Op]) -> str:
    """Of the node that these ops compute."""
    kinds = tuple(map(type, parts))
    found = (name for name, roots in _FAMILIES.items() if any(issubclass(k, roots) for k in kinds))
    return next(found, "movement")
