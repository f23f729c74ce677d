"""Packs weights in blocks for a `BlockDot`, as bytes of [product, panel, block, row of NR]."""

from dataclasses import replace
from functools import partial

import numpy as np

from netkiln.dialect import Op, Value, ops
from netkiln.dialect.strides import Strided
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.blocks import WORD_BITS, BlockDot
from netkiln.pipelines.cpu.selection.panels import Packed, tiling_for
from netkiln.pipelines.emit.summation import BLOCK
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.blocks import stored_blocks
from netkiln.pipelines.fusion.tables import is_looked_up
from netkiln.pipelines.legalize.weights import as_float16
from netkiln.support import Array, DType, TensorSpec


def pack_blocks(b: CpuBackEnd, op: Op, rows: int, most_vectors: int) -> Packed | None:
    """None if the op's weights are in no blocks that the kernel takes."""
    if (blocks := stored_blocks(op)) is None:
        return None
    assert isinstance(op, ops.Fusing)
    # A step is one running sum, and so no longer than any other.
    per_word = WORD_BITS // blocks.bits
    steps = (n for n in range(BLOCK, 0, -per_word) if blocks.block % n == 0)
    if (step := next(steps, None)) is None:
        return None
    codes, *parameters = (_matrices(op, np.asarray(x.constant)) for x in blocks.operands.values())
    scales, *zeros = (_narrowed(x).repeat(blocks.block // step, 1) for x in parameters)
    products, count, channels = scales.shape
    dot = BlockDot(
        blocks.bits, step, scales.dtype, zeros[0].dtype if zeros else None, b.vectors.permute
    )
    tiling = tiling_for(b, dot, TensorSpec.of(codes), rows, op.factors[0].spec.nbytes, most_vectors)
    dot = replace(dot, nr=tiling.nr)
    words = codes.reshape(products, count, -1, WORD_BITS // 8, channels).transpose(2, 0, 1, 4, 3)
    fields = *words, *(np.ascontiguousarray(x[..., None]).view(np.uint8) for x in (scales, *zeros))
    packed = np.concatenate([_in_panels(field, tiling.nr) for field in fields], -1)
    if is_looked_up(blocks.codes) and step == blocks.block:
        _share_with_lookups(b, blocks, dot, packed)
    return Packed(
        dot, tiling, {"weights": View(b.constant(packed.ravel()), Strided.dense(packed.shape))}
    )


def _matrices(op: ops.Fusing, operand: Array) -> Array:
    """As [product, row, channel]."""
    channels = operand.shape[-1]
    if isinstance(op, ops.Conv):
        return operand.reshape(-1, op.groups, channels // op.groups).transpose(1, 0, 2)
    return operand.reshape(-1, *operand.shape[-2:])


def _narrowed(parameters: Array) -> Array:
    return parameters if (halves := as_float16(parameters)) is None else halves


def _in_panels(field: Array, nr: int) -> Array:
    """From [product, block, channel, byte] to [product, panel, block, NR * byte]."""
    products, blocks, channels, width = field.shape
    whole = np.pad(field, [(0, 0), (0, 0), (0, -channels % nr), (0, 0)])
    return whole.reshape(products, blocks, -1, nr * width).transpose(0, 2, 1, 3)


def _share_with_lookups(
    b: CpuBackEnd, op: ops.DequantizeBlocks, dot: BlockDot, packed: Array
) -> None:
    *_, blocks, pitch = packed.shape
    starts = np.cumsum([0, *dot.widths[:-1]]) * dot.nr

    def bytes_at(column: Value, rows: slice, width: int) -> Value:
        first = column / dot.nr * (blocks * pitch) + b.rem(column, dot.nr) * width
        places = np.add.outer(np.add.outer(np.arange(blocks) * pitch, starts[rows]), range(width))
        return b.gather(b.constant(packed.ravel()), b.unsqueeze(first, -1) + places.ravel())

    def floats_at(column: Value, row: int, dtype: DType) -> Value:
        found, integer = bytes_at(column, slice(row, row + 1), dtype.itemsize), f"u{dtype.itemsize}"
        digits = b.cast(b.reshape(found, (*column.shape, blocks, dtype.itemsize)), integer)
        bits = b.reduce("sum", digits * 256 ** np.arange(dtype.itemsize), [-1], keep=False)
        return b.cast(b.bitcast(bits, dtype), np.float32)

    words = dot.words
    b.packings[op.codes.handle] = partial(bytes_at, rows=slice(words), width=WORD_BITS // 8)
    b.packings[op.scales.handle] = partial(floats_at, row=words, dtype=dot.scales)
    if op.zero_points is not None and dot.zero_points is not None:
        b.packings[op.zero_points.handle] = partial(floats_at, row=words + 1, dtype=dot.zero_points)
