"""Chooses a product's MR and NR, and packs its weights as [product, panel, K / KR, NR * KR]."""

from dataclasses import dataclass

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.dots import ByteDot, Dot, PairDot, WideningDot
from netkiln.pipelines.cpu.tiling import (
    MOST_VECTORS,
    ChannelBlocks,
    Tiling,
    best_tile,
    widest_cached_panel,
)
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.codes import centered_bytes
from netkiln.pipelines.targets import VectorUnit
from netkiln.support import Array, bits_of

QUANTIZED = ops.QuantizedConv, ops.QuantizedMatmul


def dot_for(unit: VectorUnit, op: Op) -> Dot:
    if not isinstance(op, QUANTIZED):
        return Dot()
    has_bytes = bits_of(next(iter(op.operands.values())).dtype) == 8
    if unit.byte_product and has_bytes and centered_bytes(op) is not None:
        return ByteDot(unit.byte_product)
    return PairDot(unit.pair_product) if unit.pair_product else WideningDot()


@dataclass(frozen=True)
class Packed:
    dot: Dot
    tiling: Tiling
    operands: dict[str, View]


def pack(
    b: CpuBackEnd,
    op: Op,
    matrices: Value,
    rows: int,
    input_bytes: int,
    most_vectors: int = MOST_VECTORS,
    *,
    are_taps: bool = False,
) -> Packed:
    """`matrices` are the op's weights as [product, depth, channel].

    If they `are_taps` of one filter, each panel holds them all, as a direct convolution's does.
    """
    dot, (products, depth, channels) = dot_for(b.vectors, op), matrices.shape
    cached = widest_cached_panel(rows, depth * b.vectors.lanes * matrices.dtype.itemsize)
    widths = range(1, min(most_vectors, cached) + 1)
    vectors = b.once_per_node(
        (matrices.spec, dot), lambda: best_tile(rows, channels, b.vectors, dot, widths).vectors
    )
    vectors = min(vectors, most_vectors)
    blocks = ChannelBlocks(channels, vectors, b.vectors.lanes)
    tiling = Tiling.choose(
        rows,
        blocks,
        best_tile(rows, channels, b.vectors, dot, (vectors,)).mr,
        input_bytes=input_bytes // products,
        weight_bytes=matrices.spec.nbytes // products,
        batches=products,
    )
    steps = f"{dot.kr}i" if dot.kr > 1 else ""
    order = "OBI" if are_taps else "BOI"
    weights = b.layout_transform(matrices, "BIO", f"{order}{blocks.size}o{steps}")
    weights, layout = View.whole(b.reshape(weights, (*weights.shape[:3], blocks.size * dot.kr)))
    operands = {"weights": View(weights, layout.transposed((1, 0, 2, 3)) if are_taps else layout)}
    if isinstance(op, QUANTIZED):
        corrections = _corrections(b, op, dot, matrices, blocks)
        operands |= {name: View.whole(value) for name, value in corrections.items()}
    return Packed(dot, tiling, operands)


def _corrections(
    b: CpuBackEnd,
    op: ops.QuantizedConv | ops.QuantizedMatmul,
    dot: Dot,
    matrices: Value,
    blocks: ChannelBlocks,
) -> dict[str, Value]:
    """Accounts for the zero points that the operands still have."""

    def in_blocks(per_channel: Array) -> Array:
        padded = np.pad(per_channel, [(0, 0), (0, -blocks.channels % blocks.size)])
        return padded.reshape(len(padded), blocks.count, -1)

    if isinstance(dot, ByteDot) and op.input_zero_point:
        sums = np.asarray(matrices.constant).sum(1, np.int64) * -op.input_zero_point
        return {"offsets": b.constant(in_blocks(sums).astype(np.int32))}
    if any(op.weight_zero_points):
        zeros = np.resize(op.weight_zero_points, (matrices.shape[0], blocks.channels))
        return {"zero_points": b.constant(in_blocks(zeros).repeat(dot.kr, -1), np.int16)}
    return {}
