"""Results keep their digits over the whole range of their type, subnormal numbers included."""

import math

import numpy as np
import pytest

import netkiln
from netkiln.importers import compositions as c
from support import EVERY_PATH, build_model, runner

LEAST = np.finfo("f").smallest_subnormal
MAGNITUDES = np.float32(np.logspace(-45, 38.5, 1500))
EVERYWHERE = np.concatenate([MAGNITUDES, -MAGNITUDES, np.linspace(-110, 110, 2001, dtype="f")])


def assert_accurate(actual, expected, rtol, name=""):
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(actual, np.float32(expected), rtol, 2 * LEAST, err_msg=name)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_functions(path):
    references = {
        **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "log1p", "sin", "cos")},
        "tanh": np.tanh,
        "atan": np.arctan,
        "erf": np.vectorize(math.erf),
        "erfc": np.vectorize(math.erfc),
        "expm1": np.expm1,
        "log2": np.log2,
        "tan": np.tan,
    }

    def define(b, x):
        return [getattr(c, n)(b, x) if hasattr(c, n) else getattr(b, n)(x) for n in references]

    results = runner(build_model({"x": EVERYWHERE}, define), path)({"x": EVERYWHERE})
    for y, (name, reference) in zip(results.values(), references.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = reference(np.float64(EVERYWHERE))
        assert_accurate(y, expected, 1e-5 if path == "vulkan" else 2e-6, name)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_arithmetic(path):
    numbers = np.float32([0, LEAST, -3e-42, 1e-38, 1.5e-38, -1e-30, 1e-10, 0.7, 3, 1e20, -3e38])
    feeds = {"x": numbers[:, None], "y": numbers}
    names = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "rem": "fmod"}
    model = build_model(feeds, lambda b, x, y: [getattr(b, name)(x, y) for name in names])
    for y, name in zip(runner(model, path)(feeds).values(), names.values(), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*feeds.values())
        np.testing.assert_allclose(y, expected, 0, LEAST * (path == "vulkan"), err_msg=name)


@pytest.mark.parametrize("path", EVERY_PATH)
def test_results_that_a_float_can_hold_are_exact(path):
    feeds = {"n": np.arange(-149, 128, dtype="f"), "wide": np.array([1e300, -1e22, 7.5])}

    def define(b, n, wide):
        twos, tens = b.pow(2, n), b.pow(10, few := b.slice(n, 0, 149, 160))
        yield from (twos, tens, b.pow(-3, few), b.slice(c.log2(b, twos), 0, 23, 277))
        yield from (c.log10(b, tens), b.rem(wide, 0.1), c.lerp(b, twos, n, b.constant(1, "f")))

    n, few = np.float64(feeds["n"]), np.arange(11)
    expected = 2**n, 10**few, (-3) ** few, n[23:], few, np.fmod(feeds["wide"], 0.1), n
    results = runner(build_model(feeds, define), path)(feeds)
    assert [y.tolist() for y in results.values()] == [y.tolist() for y in expected]


@pytest.mark.parametrize("threads", [1, 2])
def test_kernels_keep_subnormal_numbers_and_the_callers_mode(threads):
    feeds = {"x": np.full((512, 256), 1e-40, "f")}
    scores = np.float32([0, *[-95] * 31])

    def define(b, x):
        product = b.matmul(x, b.constant(np.ones((256, 32), "f")))
        return (
            product,
            b.softmax(product + scores, 1),
            b.exp(b.matmul(x, b.move_axis(x, 0, 1)) - 95),
        )

    results = netkiln.Session(build_model(feeds, define).compile(), threads=threads).run(feeds)
    assert_accurate(results["y0"], 256 * feeds["x"][0, 0], 1e-6)
    assert_accurate(results["y1"][0], np.exp(np.float64(scores)), 1e-6)
    assert_accurate(results["y2"], np.exp(-95), 1e-6)


@pytest.mark.parametrize(("dtype", "small"), [("float16", 7e-4), ("float32", 1e-22)])
def test_a_scale_is_not_folded_into_weights_that_it_would_make_subnormal(dtype, small):
    feeds = {"x": np.full((4, 8), 0.1 / small, dtype)}
    weights = np.full((8, 8), small, dtype)
    model = build_model(feeds, lambda b, x: [b.matmul(x, b.constant(weights)) * small])
    np.testing.assert_allclose(runner(model, "kernels")(feeds)["y0"], 0.8 * small, 3e-3)


def test_statistics_of_halves_do_not_overflow():
    feeds = {"x": np.float16(np.resize([300, 500], (1, 1024)))}

    def define(b, x):
        return c.mean(b, x, [1]), c.root_mean_square(b, x, [1], 0), c.l2_norm(b, x, [1])

    results = build_model(feeds, define).evaluate(feeds).values()
    np.testing.assert_allclose(np.ravel([*results]), [400, 412.3, 412.3 * 32], 1e-3)
