"""Runs of ops that exporters write become the kernels meant for them, and keep their numbers."""

import re

import numpy as np
import pytest

from netkiln.dialect import Window, ops
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import true_positions
from random_layers import convolve
from support import assert_same, build_model, runner, slow

RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.standard_normal((1, 24, 20, 16), np.float32)}
FILTER, MATRIX = (RANDOM.standard_normal((n, n, 16, 16), np.float32) / (4 * n) for n in (2, 1))


def projected(b, x):
    return convolve(b, x, b.constant(MATRIX))


def excited(b, x):
    return projected(b, x * b.emit(ops.Sigmoid(c.mean(b, x, [1, 2]) * 9)))


def flattened(b, x):
    rows = b.matmul(b.reshape(x, (-1, 16)), b.constant(MATRIX[0, 0]))
    return b.emit(ops.Gelu(b.reshape(rows, x.shape) + MATRIX[0, 0, 0])) + x


def leaky(b, x):
    return projected(b, b.select(x < 0, x * 0.1, x))


def padded(b, x):
    larger = b.pad(x, [(0, 0), (1, 0), (2, 3), (0, 0)])
    return convolve(b, larger, b.constant(FILTER), Window((2, 2), (2, 2)))


def instance_norm(b, x):
    first = {"window": Window((1, 1)), "layout": "NCHW", "filter_layout": "HWIO"}
    image = b.emit(ops.Conv(b.transpose(x, (0, 3, 1, 2)), b.constant(MATRIX), **first))
    normal = b.clamp(c.standardize(b, image, [2, 3], 1e-5)[0], 0)
    return b.transpose(normal, (0, 2, 3, 1))


def split_and_joined(b, x):
    """As a quantizer leaves them, with floats in the slices and in the concatenation."""

    def rounded(x, step):
        parameters = b.constant(step, np.float32), b.constant(130, np.uint8)
        return b.emit(ops.Dequantize(b.emit(ops.Quantize(x, *parameters)), *parameters))

    whole = rounded(x, 1 / 32)
    first, second = (rounded(b.slice(whole, 3, at, at + 8), 1 / 32) for at in (0, 8))
    return rounded(b.concat([second, rounded(first * second, 1 / 16), first], 3), 1 / 16)


def classified(b, x):
    """A linear layer on flattened NCHW images."""
    rows = b.reshape(b.transpose(projected(b, x), (0, 3, 1, 2)), (1, -1))
    return b.matmul(rows, b.constant(np.resize(MATRIX, (rows.size, 3)) / 20))


def assembled(b, x):
    """As a feature pyramid puts each level's regions in their places. One place stays blank."""
    rows = b.reshape(x, (24, -1))
    whole = b.full((25, rows.shape[1]), 0.5, np.float32)
    for level in (is_bright := c.pick(b, rows, 1, 0) > 0), ~is_bright:
        places = true_positions(b, level)
        whole = b.scatter(whole, 24 - places, b.tanh(b.gather(rows, places)), "replace")
    return whole


# Each with the kernels that it must take, in order.
LAYERS = {
    flattened: "matmul",
    leaky: "map matmul",
    padded: "conv_2x2",
    classified: "matmul matmul",
    instance_norm: "matmul norm_moments norm_statistics group_norm",
}


def main_of(layer, stage):
    text = build_model(FEEDS, lambda b, x: [layer(b, x)]).mlir(stage, target="x86-64-v3")
    return text[text.index("@main") :]


@pytest.mark.parametrize("layer", LAYERS)
def test_nothing_is_left_between_the_kernels(layer):
    text = main_of(layer, "kernels")
    assert re.findall(r"flow.dispatch @(\w+)_\d+::", text) == LAYERS[layer].split()
    assert not re.search("linalg|tensor.pad", text)


def test_squeeze_and_excite_scales_the_weights_and_not_the_image():
    text = main_of(excited, "kernels")
    assert re.findall(r"flow.dispatch @(\w+)_\d+::", text) == ["column_sum", "matmul"]
    assert not re.search("linalg.*24x20", text)


def test_only_the_numbers_of_assembled_rows_are_scattered():
    scattered = re.findall(r'"kiln.scatter".* -> tensor<(.*)>', main_of(assembled, "optimized"))
    assert scattered == ["25xi32"] * 2


def test_slices_and_concatenations_move_codes():
    moved = re.findall(
        r'"kiln.(?:slice|concat)".* -> tensor<.*x(\w+)>', main_of(split_and_joined, "optimized")
    )
    assert moved == ["ui8"] * 4


@pytest.mark.parametrize("path", ["kernels", slow("linalg"), slow("vulkan")])
def test_the_numbers_stay(path):
    layers = *LAYERS, excited, split_and_joined, assembled
    model = build_model(FEEDS, lambda b, x: [layer(b, x) for layer in layers])
    assert_same(runner(model, path)(FEEDS), model.evaluate(FEEDS))
