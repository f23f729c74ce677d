"""Leaves a bit or two unused in some 3x3 convolutions, so that Winograd's transforms fit in bytes.

A transform along an axis adds two inputs, and three weights. With 7-bit inputs a CPU's kernel can
take one axis, and saves a third of the multiplications. With 6 bits it takes both, and saves five
ninths. Its sums are exact either way.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from netkiln.dialect import ops
from netkiln.pipelines.cpu.winograd.cook_toom import TWO_OF_THREE
from netkiln.quantizer.layers import Layer
from netkiln.support import Array
from netkiln.support.sizes import typical

FULL_BITS = 8

_LEAST_CHANNELS = 64  # with fewer, the transforms take what the products save
_SAVED = {8: 0, 7: 1 / 3, 6: 5 / 9}  # of the multiplications, by the input's bits


def weight_sums(taps: int, input_bits: int) -> Array:
    """The combinations of a filter's taps that must fit in int8."""
    plain, transform = np.eye(3), TWO_OF_THREE.whole_matrices.weights
    if input_bits == FULL_BITS:
        return np.eye(taps, dtype=np.float32)
    return np.kron(plain if input_bits == 7 else transform, transform).astype(np.float32)


def gains_from_headroom(layer: Layer) -> bool:
    op = layer.op
    if not layer.is_integer or not isinstance(op, ops.Conv) or op.groups > 1:
        return False
    is_plain = op.window.size == (3, 3) and not op.window.strides
    return is_plain and min(op.filter_channels()) >= _LEAST_CHANNELS


def input_bits(
    layers: Sequence[Layer], costs: Mapping[int, float], budget: float
) -> dict[int, int]:
    """By layer. Bits go where they save most for their noise, until that has the `budget`'s power.

    A layer's noise is its cost squared, and grows fourfold with each bit that it loses.
    """
    steps = []
    for number, cost in costs.items():
        if gains_from_headroom(layer := layers[number]):
            for more, fewer in itertools.pairwise(_SAVED):
                noise = cost**2 * 3 * 4 ** (FULL_BITS - more)
                saved = typical(layer.op.multiply_adds) * (_SAVED[fewer] - _SAVED[more])
                steps.append((noise / saved, noise, number, fewer))
    bits: dict[int, int] = {}
    for _, noise, number, fewer in sorted(steps, key=lambda step: step[0]):
        if noise <= budget:
            budget, bits[number] = budget - noise, fewer
    return bits
