"""Vulkan artifacts, on whichever device there is. Mesa's lavapipe needs no GPU."""

import os
import re

import numpy as np
import pytest

import netkiln
from caffe2_cases import CASES
from image_graphs import random_graph
from netkiln import NetkilnError
from netkiln.artifact.vmfb import read_record
from netkiln.dialect import ops
from netkiln.runtime import devices
from random_ops import RandomOps
from support import assert_same, build_model, needs, slow, tool


@pytest.fixture(autouse=True)
def gpu():
    gpus = devices.find_gpus("vulkan")
    needs(gpus, "a Vulkan device, such as that of Debian's mesa-vulkan-drivers")
    return gpus[0]


def assert_matches_the_evaluator(model, feeds, **tolerances):
    session = netkiln.Session(model.compile("vulkan"))
    assert_same(session.run(feeds), model.evaluate(feeds), **tolerances)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["int8_products", "int8_functions", "lookups", "segments", "reductions"]
)
def test_int8_and_sparse_models(family, tmp_path):
    case = CASES[family]()
    assert_matches_the_evaluator(netkiln.load(case.write(tmp_path), inputs=case.feeds), case.feeds)


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
def test_random_graphs(seed):
    assert_matches_the_evaluator(*random_graph(seed), atol=1e-4)


@pytest.mark.slow
def test_random_shapes():
    drawn = RandomOps(seed=1)
    model = drawn.model(["conv", "pool", "matmul", "reduce", "indexing"], count=15)
    assert_matches_the_evaluator(model, drawn.feeds, atol=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16"])
def test_narrow_and_wide_types_are_exact(dtype):
    extreme = np.iinfo(dtype).min if dtype != "float16" else -2048
    feeds = {"x": np.array([extreme, 1, 2, 3, 5, 7, 100], dtype)}

    def define(b, x):
        yield from (x + x, x < 3, b.gather(x, np.array([6, 0, 1])))
        yield b.rem(x, 7) if dtype != "float16" else b.cast(x, "f")

    assert_matches_the_evaluator(build_model(feeds, define), feeds, rtol=0, atol=0)


def test_quotients_are_correctly_rounded():
    random = np.random.default_rng(0)
    feeds = {name: random.standard_normal(9999, "f") for name in "xy"}
    feeds["x"][:4], feeds["y"][:4] = [0, 1, np.inf, 3e38], [3, 0, 2, np.inf]
    model = build_model(feeds, lambda b, x, y: [x / y, x / 0.3])
    assert_matches_the_evaluator(model, feeds, rtol=0, atol=0)


def test_no_float_is_compared_as_one():
    """A driver may assume that floats are not NaN, which lavapipe happens not to do."""
    row = np.float32([np.nan, -np.nan, -np.inf, -1, -1e-40, -0.0, 0, 1e-40, 2, np.inf])
    feeds = {"x": row[:, None], "y": row}

    def define(b, x, y):
        yield from (f(x, y) for f in (b.maximum, b.minimum, b.less, b.less_equal, b.not_equal))
        yield from (b.clamp(x, 0), b.reduce("max", x + y, [1]))

    model = build_model(feeds, define)
    assert not re.search("cmpf|maximumf|minimumf", model.mlir("kernels", target="vulkan"))
    assert_matches_the_evaluator(model, feeds, rtol=0, atol=0)


def test_nests_that_iree_would_fuse_through_shared_memory():
    random = np.random.default_rng(0)
    feeds = {"x": random.standard_normal((2, 3, 20), "f"), "n": np.int32([1, 4, 2, 9])}

    def define(b, x, n):
        wide = b.cast(n, np.int64)
        yield from (b.softmax(x, 1), b.maximum(wide, 2), b.cast(wide <= 4, np.int32))

    assert_matches_the_evaluator(build_model(feeds, define), feeds)


def test_top_k_with_ties_and_nan_by_either_method():
    row = np.float32([1, np.nan, 1, np.inf, np.nan, 0, -0.0, -np.inf, 1])
    feeds = {"x": np.stack([row, row[::-1], np.zeros(9, "f")])}

    def define(b, x):
        return [b.emit(ops.TopK(x, 1, k, largest)) for k in (3, 9) for largest in (True, False)]

    assert_matches_the_evaluator(build_model(feeds, define), feeds)


def test_a_scatter_that_would_take_too_long_is_refused():
    feeds = {"x": np.zeros(70_000, "f"), "i": np.zeros(70_000, "i")}
    with pytest.raises(NetkilnError, match="too large for Vulkan"):
        build_model(feeds, lambda b, x, i: [b.scatter(x, i, x, "sum")]).compile("vulkan")


def test_long_sums_are_right_or_refused(gpu):
    feeds = {"x": np.random.default_rng(0).random((1, 100_003), "f")}
    split = build_model(feeds, lambda b, x: [b.reduce("sum", x, [1]), b.cumsum(x, 1)])
    assert_matches_the_evaluator(split, feeds)
    ends = np.int32([0]), np.int32([100_003])
    whole = build_model(
        feeds, lambda b, x: [b.segment_reduce(b.reshape(x, [-1]), *map(b.constant, ends), "sum")]
    )
    if "llvmpipe" not in gpu.name:
        assert_matches_the_evaluator(whole, feeds)
        return
    with pytest.raises(NetkilnError, match="needs loops-of-65535-steps, which llvmpipe"):
        netkiln.Session(whole.compile("vulkan"))


def test_a_type_that_the_device_lacks_is_refused_by_name(digits, gpu, monkeypatch):
    assert read_record(digits.compile("vulkan")).features == ()
    artifact = build_model({"x": np.ones(3, "f2")}, lambda b, x: [x + x]).compile("vulkan")
    lesser = gpu._replace(report=gpu.report.replace("shaderFloat16=yes", "shaderFloat16=no"))
    monkeypatch.setattr(devices, "find_gpus", lambda device: [lesser])
    with pytest.raises(NetkilnError, match="it needs shaderFloat16, which"):
        netkiln.Session(artifact)


def test_external_weights_and_the_choice_of_device(digits, image, tmp_path):
    digits.compile("vulkan", external_weights=True).save(path := tmp_path / "net.vmfb")
    assert_same(netkiln.Session(path).run({"image": image}), digits.evaluate({"image": image}))
    with pytest.raises(NetkilnError, match="there is no GPU 99"):
        netkiln.Session(path, gpu=99)
    no_driver = os.environ | dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), os.devnull)
    assert "no vulkan device was found" in tool("netkiln", "bench", path, env=no_driver).stderr
