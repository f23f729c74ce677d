"""What the back ends' products with weights in blocks have in common."""

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.fusion.back_end import BackEnd
from netkiln.pipelines.fusion.codes import padded_channels
from netkiln.pipelines.patterns import Patterns

WHOLE_BLOCKS: Patterns[BackEnd] = Patterns()


def stored_blocks(op: Op) -> ops.DequantizeBlocks | None:
    """What gives a product its weights, if they are known, and in whole blocks along the depth."""
    blocks = _along_depth(op)
    return blocks if blocks and blocks.length == blocks.whole_length else None


def _along_depth(op: Op) -> ops.DequantizeBlocks | None:
    blocks = op.factors[1].producer if isinstance(op, ops.Conv | ops.Matmul) else None
    if not isinstance(blocks, ops.DequantizeBlocks) or blocks.axis != blocks.codes.rank - 2:
        return None
    return blocks if all(x.constant is not None for x in blocks.operands.values()) else None


@WHOLE_BLOCKS.on(ops.Conv, ops.Matmul)
def pad_to_whole_blocks(b: BackEnd, op: ops.Conv | ops.Matmul) -> Value | None:
    blocks = _along_depth(op)
    if blocks is None or blocks.length == blocks.whole_length or not b.has_kernel(op):
        return None
    input = padded_channels(b, op, op.factors[0], blocks.whole_length - blocks.length)
    return b.emit(op.with_factors(input, b.emit(blocks.replace(length=blocks.whole_length))))
