"""No sum drifts with its length. Equal terms are the worst case, since they all round one way."""

import numpy as np
import pytest

from netkiln.dialect import Window, ops
from netkiln.importers import compositions as c
from support import EVERY_PATH, build_model, runner

TERM = np.float32(0.1)


def assert_sums(path, shape, define, rtol=1e-5):
    """`define` gives pairs of a result and the number of its terms."""
    feeds, counts = {"x": np.full(shape, TERM)}, []

    def results(b, x):
        for y, count in define(b, x):
            counts.append(count)
            yield y

    outputs = runner(build_model(feeds, results), path)(feeds)
    for (name, y), count in zip(outputs.items(), counts, strict=True):
        expected = np.broadcast_to(np.float64(TERM) * count, y.shape)
        np.testing.assert_allclose(y, expected, rtol, err_msg=name)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_reductions(path):
    def define(b, x):
        for axes in [1, 2], [0, 1, 2, 3], [1, 3]:
            yield b.reduce("sum", x, axes), np.prod([x.shape[axis] for axis in axes])
        prime = b.slice(b.reshape(x, [-1]), 0, 0, 1_000_003)
        yield b.reduce("sum", prime, [0]), prime.size
        yield b.slice(b.cumsum(prime), 0, prime.size - 1, prime.size), prime.size

    assert_sums(path, (1, 3001, 37, 16), define)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_products_and_windows(path):
    def define(b, x):
        def convolved(image, *taps):
            filter = b.constant(np.ones((*taps, image.shape[-1], 2), "f"))
            geometry = {"window": Window(taps), "layout": "NHWC", "filter_layout": "HWIO"}
            return b.emit(ops.Conv(image, filter, **geometry)), filter.size // 2

        row = b.slice(b.reshape(x, (1, -1)), 1, 0, 100_003)
        yield b.matmul(row, b.constant(np.ones((row.size, 2), "f"))), row.size
        yield convolved(b.reshape(x, (1, 4, 4, -1)), 3, 3)
        yield convolved(b.reshape(x, (1, 200, -1, 3)), 80, 100)
        yield b.emit(ops.Pool(x, "sum", window=Window((190, 99)), layout="NHWC")), 190 * 99

    assert_sums(path, (1, 200, 100, 6), define)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_segments_and_scatters(path):
    def define(b, x):
        starts, stops = b.constant([0, 9], "i"), b.constant([x.size, 5], "i")
        yield b.segment_reduce(x, starts, stops, "sum"), np.array([x.size, 0])
        rows = b.constant(np.zeros(x.size, "i"))
        yield b.scatter(b.constant([0], "f"), rows, x, "sum"), x.size

    assert_sums(path, (30_000,), define)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_softmax_and_attention_weigh_to_one(path):
    def define(b, x):
        line = b.reshape(x, (2, -1))
        scores = b.select(b.constant(np.arange(line.shape[1]) == 3), 3.3, line)
        yield b.reduce("sum", b.softmax(scores, 1) * TERM, [1]), 1
        yield c.attention(b, b.slice(x, 0, 0, 16), b.reshape(scores, x.shape), x, 9.0), 1

    assert_sums(path, (30_000, 2), define)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_norms_take_the_variance_about_the_mean(path):
    levels = np.float32([0.1, 1234.567, -54321.1, 1e7 / 3])[:, None]
    noisy = np.random.default_rng(0).normal(1e4, 1, (4, 5003)).astype("f")
    feeds = {"flat": levels.repeat(389, 1), "noisy": noisy}

    def define(b, *inputs):
        for x in inputs:
            yield c.standardize(b, x, [1], 1e-5)[0]
            yield b.move_axis(c.standardize(b, b.move_axis(x, 0, 1), [0], 1e-5)[0], 0, 1)

    results = list(runner(build_model(feeds, define), path)(feeds).values())
    assert not np.any(results[:2])
    offsets = noisy - noisy.mean(1, "f8", keepdims=True)
    expected = offsets / np.sqrt(offsets.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(results[2:], [expected] * 2, 0, 1e-5)
