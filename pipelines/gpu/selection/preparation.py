"""Rewrites that give ops the form that their kernels take."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.pipelines.fusion.blocks import WHOLE_BLOCKS
from netkiln.pipelines.fusion.codes import centered_bytes, in_whole_steps
from netkiln.pipelines.fusion.preparation import UNFUSING
from netkiln.pipelines.fusion.selection import Quantized
from netkiln.pipelines.gpu.back_end import GpuBackEnd
from netkiln.pipelines.gpu.dots import ByteDot
from netkiln.pipelines.gpu.selection.pixels import is_depthwise
from netkiln.pipelines.legalize.transformers import lower_layer_norm
from netkiln.pipelines.passes.decomposition import pool_of_a_whole_image
from netkiln.pipelines.patterns import Patterns

FORMS: Patterns[GpuBackEnd] = Patterns(UNFUSING)
FORMS.on(ops.Pool)(pool_of_a_whole_image)
GpuBackEnd.selection.preparation = WHOLE_BLOCKS, FORMS


@FORMS.on(ops.LayerNorm)
def spell_out_rms_norm(b: GpuBackEnd, op: ops.LayerNorm) -> Value | None:
    """Its sum has a kernel."""
    return lower_layer_norm(b, op) if op.keeps_mean else None


@FORMS.on(ops.QuantizedConv, ops.QuantizedMatmul)
def encode_for_dot(b: GpuBackEnd, op: Quantized) -> Value | None:
    """The weights become int8 around 0. What is left of their zero points multiplies row sums."""
    if not b.has_kernel(op) or (isinstance(op, ops.QuantizedConv) and is_depthwise(op)):
        return None
    _, weights = op.operands.values()
    if (centered := centered_bytes(op)) is not None:
        return _product(b, op, b.constant(centered))
    zeros = np.resize(op.weight_zero_points, weights.shape[-1])
    if weights.dtype == np.uint8:
        weights, zeros = b.bitcast(b.bitwise_xor(weights, 0x80), np.int8), zeros - 0x80
    sums, groups = _product(b, op, weights), getattr(op, "groups", 1)
    if not zeros.any():
        return sums
    row_sums = _product(b, op, b.constant(np.ones((*weights.shape[:-1], groups), np.int8)))
    corrections = b.unsqueeze(row_sums, -1) * zeros.reshape(groups, -1)
    return sums - b.reshape(corrections, sums.shape)


def _product(b: GpuBackEnd, op: Quantized, weights: Value) -> Value:
    input, _ = op.operands.values()
    return b.emit(
        in_whole_steps(b, op, input, weights, op.input_zero_point, ByteDot.packed).replace(
            weight_zero_points=(0,)
        )
    )
