"""Weights in blocks, Winograd in bytes and products of halves, on each kind of machine."""

import re

import ml_dtypes
import numpy as np
import pytest

import netkiln
from narrow_models import (
    PADDED,
    convolutions_with_spare_bits,
    products_in_blocks,
    products_of_halves,
)
from netkiln.artifact.vmfb import read_record
from netkiln.dialect.blocks import Blocks
from netkiln.support import host
from random_layers import RandomLayers, convolve
from support import assert_same, build_model, runner, slow
from vector_units import UNITS, check, compiled_for

HALVES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}


@pytest.mark.parametrize("path", ["evaluator", "kernels", slow("linalg"), slow("vulkan")])
def test_blocks(path):
    model, feeds, decoded = products_in_blocks()
    assert_same(runner(model, path)(feeds), decoded.evaluate(feeds))


@pytest.mark.parametrize("unit", [slow("avx2"), slow("avx512"), slow("neon")])
def test_blocks_at_each_vector_width(unit, monkeypatch):
    model, feeds, _ = products_in_blocks()
    assert "conv_3x3" in check(model, feeds, UNITS[unit], monkeypatch)


def test_a_kernel_that_reads_no_blocks_gets_their_floats():
    random = np.random.default_rng(0)
    feeds = {"image": random.standard_normal((1, 9, 9, 4), "f")}
    codes, scales = random.integers(0, 256, (3, 3, 4, 8), "u1"), random.random((3, 3, 1, 8), "f")
    blocks = Blocks(codes, scales / 256, None, 2, 4, 8)
    model = build_model(feeds, lambda b, x: [convolve(b, x, blocks.emit(b), PADDED)])
    assert "narrow_3x3" in model.mlir("kernels")
    assert_same(runner(model, "kernels")(feeds), model.evaluate(feeds))


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda"])
def test_no_product_reads_expanded_weights(target):
    text = products_in_blocks()[0].mlir("kernels", target=target)
    main = text[text.index("@main") :]
    stored = re.findall(r"arith.constant dense_resource\S+ : tensor<(\d+)x(\d+)xi8>", main)
    assert ("160", "150") not in stored or target == "cuda"  # the look-up reads the packed copy
    assert not re.search(r"<(320x(150|36)|(72|80)x53|3x3x24x44)xf32>", main)


@pytest.mark.parametrize("unit", ["vnni", slow("avx_vnni"), slow("neon_dot"), slow("avx2")])
def test_winograd_in_bytes_is_exact(unit, monkeypatch):
    kernels = check(*convolutions_with_spare_bits(), UNITS[unit], monkeypatch)
    if UNITS[unit].byte_product:
        assert len(re.findall(r"winograd_(output_)?\d", kernels)) == 3


def test_products_of_bfloat16_with_the_instruction_spelled_out(monkeypatch):
    model, feeds, expected = products_of_halves(HALVES["bf16"])
    artifact = compiled_for(model, UNITS["bf16"], monkeypatch, "bf16")
    assert_same(netkiln.Session(artifact).run(feeds), expected)


def test_the_host_demands_bfloat16_only_when_asked(digits):
    model, feeds, expected = products_of_halves(HALVES["bf16"])
    assert "dpbf16ps" in model.mlir("kernels", target="x86-64-v4-bf16", precision="bf16")
    assert "dpbf16ps" not in model.mlir("kernels", target="x86-64-v4-bf16")
    assert "avx512bf16" not in read_record(digits.compile()).features
    if "avx512bf16" in host.cpu_features():
        assert_same(netkiln.Session(model.compile(precision="bf16")).run(feeds), expected)


@pytest.mark.parametrize(
    ("precision", "options"),
    [("f16", {}), slow("bf16", {"tuned": False}), slow("bf16", {"target": "vulkan"})],
)
def test_without_an_instruction_weights_are_stored_narrow(precision, options):
    drawn = RandomLayers(0)
    weights, feeds = drawn.filter(512, 512), {"x": drawn.array((40, 512))}
    model = build_model(feeds, lambda b, x: [b.matmul(x, b.constant(weights))])
    artifact = model.compile(precision=precision, **options)
    rounded = weights.astype(HALVES[precision]).astype("f")
    assert_same(netkiln.Session(artifact).run(feeds), {"y0": feeds["x"] @ rounded}, atol=1e-4)
    assert len(artifact._vmfb) < 0.6 * weights.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e5, 1e-7])
def test_weights_beyond_the_range_of_float16_stay_in_float32(size):
    drawn = RandomLayers(0)
    weights, feeds = drawn.array((128, 128)) * np.float32(size), {"x": drawn.array((8, 128))}
    model = build_model(feeds, lambda b, x: [b.matmul(x, b.constant(weights))])
    assert model.verify(feeds, precision="f16", tolerance=1e-5)["y0"] < size * 1e-3
