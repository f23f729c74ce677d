"""GELU, layer norm and attention are found in their many spellings, and only there."""

import math
import re

import numpy as np
import pytest

from netkiln.importers import compositions as c
from netkiln.pipelines.passes import recover_layers
from support import assert_same, build_model, runner, slow

RANDOM = np.random.default_rng(0)
FEEDS = {
    "x": RANDOM.standard_normal((2, 5, 8), np.float32),
    "v": RANDOM.standard_normal(8, np.float32),
    "seen": np.tri(5, k=-1, dtype=bool),  # the first query sees nothing
}


def cubic(x, factor=0.044715):
    return 0.7978845608 * x * (1 + factor * x * x)


def norm(b, x, axis=-1, count=8):
    offsets = x - c.mean(b, x, [axis])
    return offsets * (1 / b.sqrt(1e-3 + b.reduce("sum", offsets * offsets, [axis]) * (1 / count)))


def scores(b, x):
    return b.matmul(x * 0.5, b.move_axis(x * x, 1, 2) / 3)


def in_windows(b, x):
    """As Swin's scores: with a bias, and with a mask that is added under another shape."""
    bias, mask = np.arange(25).reshape(5, 5) / 9, np.eye(5) * [[[-4]], [[-1]]]
    return b.reshape(b.reshape(scores(b, x) + bias, (1, 2, 5, 5)) + mask, (2, 5, 5))


def guarded(b, weights):
    return b.select(b.not_equal(weights, weights), 0, weights)


def hiding(b, seen):
    return b.select(seen, b.constant(0, np.float32), -math.inf)


UNFUSINGS = [
    ("gelu", lambda b, x, v, seen: c.gelu(b, x)),
    ("gelu", lambda b, x, v, seen: c.gelu(b, x * v, tanh=True)),
    ("gelu", lambda b, x, v, seen: x * (b.erf(x / 1.41421) + 1) * 0.5),
    ("gelu", lambda b, x, v, seen: (1 + b.tanh(cubic(x))) / 2 * x),
    ("gelu", lambda b, x, v, seen: x * (b.erf(x / 1.41) + 1) * 0.5),
    (None, lambda b, x, v, seen: x * (b.erf(x / 1.39) + 1) * 0.5),
    (None, lambda b, x, v, seen: x * (b.erf(x / 1.41 + 0.01) + 1) * 0.5),
    ("sigmoid", lambda b, x, v, seen: 1 / (b.exp(-x) + 1)),
    (None, lambda b, x, v, seen: 1 / (b.exp(x) + 1)),
    ("layer_norm", lambda b, x, v, seen: v * (x / b.sqrt(c.mean(b, x * x, [2]) + 0.1))),
    (None, lambda b, x, v, seen: x / b.sqrt(c.mean(b, x * v, [2]) + 9)),
    ("layer_norm", lambda b, x, v, seen: c.standardize(b, x, [1, 2], 1e-5)[0]),
    ("attention", lambda b, x, v, seen: b.matmul(b.softmax(in_windows(b, x), 2), x)),
    (None, lambda b, x, v, seen: x * (1 + b.tanh(cubic(x, 0.04))) / 2),
    (None, lambda b, x, v, seen: v * (b.erf(x * math.sqrt(0.5)) + 1) * 0.5),
    ("layer_norm", lambda b, x, v, seen: c.standardize(b, x, [2], 1e-5)[0] * v + v),
    ("layer_norm", lambda b, x, v, seen: (v + norm(b, x)) * v),
    ("layer_norm", lambda b, x, v, seen: norm(b, x) * x),
    (None, lambda b, x, v, seen: norm(b, x, count=7)),
    (None, lambda b, x, v, seen: norm(b, x, axis=1, count=5)),
    ("attention", lambda b, x, v, seen: c.attention(b, x, x, x, 0.3)),
    ("attention", lambda b, x, v, seen: b.matmul(b.softmax(hiding(b, seen) + scores(b, x), 2), x)),
    (
        "attention",
        lambda b, x, v, seen: b.matmul(
            guarded(b, b.softmax(b.select(seen, scores(b, x) / 2, -math.inf), 2)), x
        ),
    ),
    (
        "attention",
        lambda b, x, v, seen: b.matmul(b.softmax(b.select(~seen, -3e38, scores(b, x)), 2), x),
    ),
    (None, lambda b, x, v, seen: b.matmul(b.softmax(b.select(seen, scores(b, x), -5), 2), x)),
    (None, lambda b, x, v, seen: b.matmul(b.softmax(scores(b, x), 1), x)),
]


@pytest.mark.parametrize(("layer", "spelling"), UNFUSINGS)
def test_what_is_recovered(layer, spelling):
    text = build_model(FEEDS, lambda *values: [spelling(*values)]).mlir("optimized")
    assert re.findall(r'"kiln\.(gelu|sigmoid|layer_norm|attention)"', text) == [layer] * bool(layer)


@pytest.mark.parametrize("path", ["evaluator", "kernels", slow("linalg")])
def test_the_numbers_stay(path):
    def define(b, x, v, seen):
        # Distinct inputs keep the spellings from sharing ops.
        return [spell(b, x + at / 64, v, seen) for at, (_, spell) in enumerate(UNFUSINGS)]

    model = build_model(FEEDS, define)
    expected = model.evaluate(FEEDS)
    if path == "evaluator":
        recover_layers(model._program)
    assert_same(runner(model, path)(FEEDS), expected)


def test_a_half_precision_layer_norm_does_not_overflow():
    feeds = {"x": (FEEDS["x"] * 500).astype(np.float16)}
    model = build_model(feeds, lambda b, x: [c.standardize(b, x, [2], 1e-3)[0]])
    x = feeds["x"].astype(float)
    expected = (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True)
    assert_same(runner(model, "kernels")(feeds), {"y0": expected.astype(np.float16)}, rtol=1e-3)


@pytest.mark.parametrize(("is_seen", "operands"), [(np.ones((64, 64)), 3), (np.tri(64), 4)])
def test_a_known_mask_is_stored_or_dropped(is_seen, operands):
    feeds = {"x": RANDOM.standard_normal((2, 64, 8), np.float32)}

    def define(b, x):
        return [b.matmul(b.softmax(scores(b, x) + hiding(b, b.constant(is_seen, bool)), 2), x)]

    model = build_model(feeds, define)
    text, expected = model.mlir("optimized"), model.evaluate(feeds)
    assert "kiln.select" not in text
    assert re.search(r'"kiln.attention"\((.*?)\)', text)[1].count("%") == operands
    recover_layers(model._program)
    assert_same(model.evaluate(feeds), expected)
