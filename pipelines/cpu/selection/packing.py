"""Chooses a product's `Dot`, and packs its weights as [product, panel, K / KR, NR * KR]."""

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.pipelines.cpu.arm_dots import BfloatMatrixDot, ByteMatrixDot, LongByteDot, LongFloatDot
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.dots import (
    BfloatDot,
    ByteDot,
    DepthDot,
    Dot,
    HalfDot,
    PairDot,
    WideningDot,
)
from netkiln.pipelines.cpu.selection.blocks import pack_blocks
from netkiln.pipelines.cpu.selection.panels import Packed, tiling_for
from netkiln.pipelines.cpu.tiling import MOST_VECTORS, ChannelBlocks
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.codes import centered_bytes
from netkiln.pipelines.fusion.selection import Quantized, is_float32, is_widening
from netkiln.pipelines.legalize.weights import as_halves
from netkiln.pipelines.vector_units import VectorUnit
from netkiln.support import Array, DType, bits_of, is_fixed, possibly
from netkiln.support.dtypes import BFLOAT16

QUANTIZED = ops.QuantizedConv, ops.QuantizedMatmul

_LANE_SUM_STEPS = 12  # what it costs to add up a register's lanes, and to store one number
_LEAST_GAIN = 0.8
_FEW_ROWS = 24  # up to here, a product waits for its weights
_LEAST_HALVED = 2**16  # fewer weights stay in the cache


def dot_for(unit: VectorUnit, op: Op, run: int | None = None) -> Dot:
    """`run` is how many terms lie side by side, if that is not the number of input channels."""
    input, weights, *_ = op.operands.values()
    run = run or weights.shape[-2]
    if is_widening(op):
        return _half_dot(unit, input.dtype, run)
    if not isinstance(op, QUANTIZED):
        return Dot(by_element=unit.by_element)
    if bits_of(input.dtype) == 8 and (dot := _byte_dot(unit, op, run)):
        return dot
    return PairDot(unit.pair_product) if unit.pair_product else WideningDot()


def _half_dot(unit: VectorUnit, dtype: DType, run: int) -> Dot:
    intrinsics = dict(unit.half_products)
    if dtype != BFLOAT16:
        return LongFloatDot(intrinsics["f16"], by_element=unit.by_element)
    if unit.bfloat_matrix_product and run % BfloatMatrixDot.kr == 0:
        return BfloatMatrixDot(unit.bfloat_matrix_product)
    return BfloatDot(intrinsics["bf16"], by_element=unit.by_element)


def _byte_dot(unit: VectorUnit, op: Quantized, run: int) -> ByteDot | None:
    if not (unit.byte_product or unit.long_byte_product) or (weights := centered_bytes(op)) is None:
        return None
    if unit.byte_matrix_product and run % ByteMatrixDot.kr == 0:
        return ByteMatrixDot(unit.byte_matrix_product)
    if unit.byte_product:
        return ByteDot(unit.byte_product, by_element=unit.by_element)
    if unit.long_byte_product and weights.min(initial=0) > np.iinfo(np.int8).min:
        return LongByteDot(*unit.long_byte_product, by_element=True)
    return None


def speedup_in_halves(b: CpuBackEnd, op: Op) -> int:
    """Of a direct product in the precision that was asked for, over one in float32."""
    if not (b.options.precision == "bf16" and b.options.multiplies_halves and is_float32(op)):
        return 1
    return _half_dot(b.vectors, BFLOAT16, [*op.operands.values()][1].shape[-2]).kr


def has_few_outputs(unit: VectorUnit, op: Op, run: int, depth: int, channels: int) -> bool:
    """Whether lanes are better spent on the depth, which is contiguous for so long a `run`."""
    fits = is_float32(op) and is_fixed(run, depth, channels) and run % unit.lanes == 0
    return fits and channels * (depth // unit.lanes + _LANE_SUM_STEPS) < _LEAST_GAIN * depth


def _for_runs(
    b: CpuBackEnd, op: Op, matrices: Value, rows: int, run: int
) -> tuple[Dot | None, Value]:
    """A `Dot` that beats the usual one on such runs, if any does, and the weights that it reads."""
    _, depth, channels = matrices.shape
    if has_few_outputs(b.vectors, op, run, depth, channels):
        return DepthDot(b.vectors.lanes), matrices
    if b.once_per_node((matrices.spec, HalfDot), lambda: _waits_for_weights(op, rows)):
        known = matrices.constant if possibly(matrices.size >= _LEAST_HALVED) else None
        if known is not None and (halves := as_halves(known)) is not None:
            return HalfDot(), b.constant(halves)
    return None, matrices


def _waits_for_weights(op: Op, rows: int) -> bool:
    """A matrix product whose rows are in symbols may be a decoder's."""
    return rows <= _FEW_ROWS if is_fixed(rows) else isinstance(op, ops.Matmul)


def pack(
    b: CpuBackEnd,
    op: Op,
    matrices: Value,
    rows: int,
    input_bytes: int,
    most_vectors: int = MOST_VECTORS,
    *,
    are_taps: bool = False,
    run: int | None = None,
    dot: Dot | None = None,
) -> Packed:
    """`matrices` are the op's weights as [product, depth, channel].

    If they `are_taps` of one filter, each panel holds them all, as a direct convolution's does.
    A kernel that reads its input where it lies gives the length of a contiguous `run`.
    One that works with a single `dot` gives that. Otherwise weights in blocks stay in blocks.
    """
    if dot is None and (in_blocks := pack_blocks(b, op, rows, most_vectors)):
        return in_blocks
    if dot is None and run is not None:
        dot, matrices = _for_runs(b, op, matrices, rows, run)
    dot = dot or dot_for(b.vectors, op)
    tiling = tiling_for(b, dot, matrices.spec, rows, input_bytes, most_vectors)
    blocks = tiling.blocks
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
