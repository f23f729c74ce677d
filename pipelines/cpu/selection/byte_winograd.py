"""Winograd on codes that have bits to spare, whose transforms then fit in bytes and stay exact."""

import numpy as np

from netkiln.dialect import ops
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.dots import ByteDot
from netkiln.pipelines.cpu.selection.packing import dot_for
from netkiln.pipelines.cpu.winograd.cook_toom import TWO_OF_THREE
from netkiln.pipelines.cpu.winograd.tiles import Winograd
from netkiln.pipelines.fusion.selection import Convolution
from netkiln.support import Array


def byte_axes(b: CpuBackEnd, op: Convolution) -> int:
    """How many can be transformed. Each takes a bit of the input, and sums of weights in int8."""
    if not isinstance(op, ops.QuantizedConv) or op.input_bits == 8 or op.filter.constant is None:
        return 0
    is_plain = op.window.size == (3, 3) and not op.window.strides and not any(op.weight_zero_points)
    if not is_plain or not isinstance(dot_for(b.vectors, op), ByteDot):
        return 0
    sums, axes = op.filter.constant.astype(np.float32), 0
    while axes < min(8 - op.input_bits, 2):
        sums = np.tensordot(TWO_OF_THREE.whole_matrices.weights.astype(np.float32), sums, (1, 1))
        if np.abs(sums).max() > np.iinfo(np.int8).max:
            break
        axes += 1
    return axes


def plane_shifts(op: Convolution, winograd: Winograd) -> tuple[int, ...]:
    """What to add to each plane of the transformed input, modulo 256."""
    return tuple(_shifts(op, winograd).astype(op.input.dtype).tolist())


def plane_offsets(op: Convolution, winograd: Winograd, nr: int) -> Array:
    """As [plane, panel, NR]: they take the shifts and the zero point out of the sums again."""
    assert isinstance(op, ops.QuantizedConv)
    excess = _shifts(op, winograd) + op.input_zero_point * winograd.input_factors.sum(1).astype(int)
    of_taps = np.asarray(op.filter.constant).sum(-2, np.int64).reshape(-1, op.filter.shape[-1])
    offsets = -excess[:, None] * (winograd.filter_factors(in_integers=True).sum(1) @ of_taps)
    padded = np.pad(offsets, [(0, 0), (0, -op.filter.shape[-1] % nr)])
    return padded.reshape(winograd.planes, -1, nr).astype(np.int32)


def _shifts(op: Convolution, winograd: Winograd) -> Array:
    """They make a plane's least possible value the least of the input's type."""
    assert isinstance(op, ops.QuantizedConv)
    factors, lowest = winograd.input_factors.astype(int), int(np.iinfo(op.input.dtype).min)
    least = lowest * factors.sum(1) + (2**op.input_bits - 1) * np.minimum(factors, 0).sum(1)
    return np.asarray(lowest - least)
