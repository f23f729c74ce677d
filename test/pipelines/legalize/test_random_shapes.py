"""The lowerings against the evaluator, and the limits of windows and grids."""

import numpy as np
import pytest

from netkiln.dialect import Window, ops
from random_ops import RandomOps
from support import assert_same, build_model, runner, slow

WITH_KERNELS = ["conv", "depthwise", "pool", "matmul", "conv_transpose"]
QUANTIZED = ["quantized_conv", "quantized_conv_transpose", "quantized_matmul", "quantized_pool"]


@pytest.mark.parametrize("kind", [*WITH_KERNELS, *map(slow, QUANTIZED), "reduce", "indexing"])
def test_lowerings(kind):
    drawn = RandomOps(seed=0)
    model = drawn.model([kind], count=10)
    assert_same(runner(model, "linalg")(drawn.feeds), model.evaluate(drawn.feeds), atol=1e-4)


@pytest.mark.parametrize("path", ["linalg", "kernels"])
def test_nan_and_infinity_reach_only_their_own_windows(path):
    x = np.ones((1, 6, 6, 20), np.float32)
    x[0, 0, 0], x[0, 5, 5] = np.nan, np.inf
    geometry = {"window": Window((3, 3), before=(1, 1), after=(1, 1)), "layout": "NHWC"}

    def define(b, x):
        for groups in 1, 20:
            filter = b.constant(np.ones((3, 3, 20 // groups, 20)), "f")
            yield b.clamp(
                b.emit(ops.Conv(x, filter, groups=groups, filter_layout="HWIO", **geometry)), 0
            )
        yield b.emit(ops.Pool(x, "max", **geometry))

    for y in runner(build_model({"x": x}, define), path)({"x": x}).values():
        assert np.isnan(y[0, :2, :2]).all()
        assert np.isposinf(y[0, 4:, 4:]).all()
        assert np.isfinite(y).sum() == (36 - 8) * 20


def test_more_workgroups_than_fit_in_sixteen_bits():
    feeds = {"x": np.random.default_rng(0).standard_normal((70_000, 2, 2), np.float32)}
    model = build_model(feeds, lambda b, x: [b.matmul(x, x)])
    assert_same(runner(model, "kernels")(feeds), model.evaluate(feeds))
