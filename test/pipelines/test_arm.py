"""Arm's kernels, under QEMU and in llvm-mca's model of a core."""

import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import estimate_loops
from emulation import emulated
from narrow_models import convolutions_with_spare_bits, products_in_blocks, products_of_halves
from netkiln.dialect import ops
from netkiln.pipelines import Target
from netkiln.support import host
from random_layers import CODES, RandomLayers
from support import SEED, assert_same, build_model, needs
from vector_units import kernel_names

BYTE_PRODUCTS = {"raspberry-pi-4": "smull", "raspberry-pi-5": "sdot", "graviton3": "smmla"}
A76 = {"fp-armv8", "lse", "fullfp16", "dotprod"}
V1 = A76 | {"fp16fml", "i8mm", "bf16", "sve"}


def instructions(model, **options):
    return set(re.findall(r"llvm\.aarch64\.neon\.(\w+)", model.mlir("kernels", **options)))


@pytest.mark.parametrize(
    ("features", "precision", "demanded", "used"),
    [
        ({"fp-armv8"}, "f16", set(), set()),
        (A76, "bf16", A76, {"sdot"}),
        (A76 | {"fp16fml"}, "f16", A76 | {"fp16fml"}, {"sdot", "fmlal"}),
        (V1, "f32", A76 | {"i8mm"}, {"sdot", "smmla"}),
        (V1, "bf16", A76 | {"i8mm", "bf16"}, {"sdot", "smmla", "bfdot", "bfmmla"}),
    ],
)
def test_an_arm_host_uses_the_features_that_it_has(
    features, precision, demanded, used, monkeypatch
):
    monkeypatch.setattr(host, "architecture", lambda: "aarch64")
    monkeypatch.setattr(host, "cpu_features", lambda: features)
    target = Target.named("cpu", precision)
    assert set(target.features) == demanded - {"fp-armv8"}
    assert set(re.findall(r"neon\.(\w+)", str(target.vectors))) == used | {"smull", "saddlp"}


@pytest.mark.slow
@pytest.mark.parametrize("target", BYTE_PRODUCTS)
def test_int8_layers(target):
    drawn = RandomLayers(SEED + list(BYTE_PRODUCTS).index(target))
    model = drawn.model(CODES, 2)
    assert_same(emulated(model.compile(target), drawn.feeds), model.evaluate(drawn.feeds))


@pytest.mark.slow
@pytest.mark.parametrize("target", BYTE_PRODUCTS)
def test_int8_products_are_exact_at_the_ends_of_their_range(target):
    """With odd and even numbers of rows, and depths that leave each possible rest."""
    random, feeds, weights = np.random.default_rng(SEED), {}, []
    for rows, depth, least in (1, 64, -127), (7, 40, -127), (13, 38, -127), (6, 72, -128):
        feeds[f"x{rows}"] = random.choice([-128, -128, 127], (rows, depth)).astype("i1")
        weights.append(random.choice([least, least, 127], (depth, 37)).astype("i1"))

    def define(b, *inputs):
        zeros = {"input_zero_point": 3, "weight_zero_points": (0,)}
        for x, matrix in zip(inputs, weights, strict=True):
            yield b.emit(ops.QuantizedMatmul(x, b.constant(matrix), **zeros))

    model = build_model(feeds, define)
    assert BYTE_PRODUCTS[target] in instructions(model, target=target)
    assert_same(emulated(model.compile(target), feeds), model.evaluate(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("target", BYTE_PRODUCTS)
def test_winograd_in_bytes(target):
    model, feeds = convolutions_with_spare_bits()
    artifact = model.compile(target)
    assert "winograd" in kernel_names(artifact)
    assert_same(emulated(artifact, feeds), model.evaluate(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_narrow_elements_are_not_taken_to_be_aligned(dtype):
    """LLVM would fold the look-up, since every fourth byte of the table is the same."""
    table, feeds = np.array([[0, 255]] * 3, dtype), {"at": np.array([2, 0, 1, 2, 0])}
    model = build_model(feeds, lambda b, at: [b.cast(b.gather(b.constant(table), at, 0), "f") * 2])
    assert (
        emulated(model.compile("aarch64"), feeds)["y0"].tolist()
        == (2.0 * table[feeds["at"]]).tolist()
    )


@pytest.mark.slow
def test_weights_in_blocks():
    model, feeds, decoded = products_in_blocks()
    assert_same(emulated(model.compile("raspberry-pi-5"), feeds), decoded.evaluate(feeds))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "channels", "instruction"),
    [("f16", 37, "fmlal"), ("bf16", 37, "bfdot"), ("bf16", 44, "bfmmla")],
)
def test_products_of_halves(precision, channels, instruction):
    half = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}[precision]
    model, feeds, expected = products_of_halves(half, channels)
    assert instructions(model, target="graviton3", precision=precision) == {instruction}
    assert_same(emulated(model.compile("graviton3", precision=precision), feeds), expected)


@pytest.mark.slow
def test_without_a_widening_product_only_the_weights_are_float16():
    model, feeds, expected = products_of_halves(np.float16, rounds_inputs=False)
    assert_same(emulated(model.compile("raspberry-pi-5", precision="f16"), feeds), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "layer", "instruction"),
    [
        ("raspberry-pi-5", "matmul", "fmla"),
        ("raspberry-pi-5", "convolution", "fmla"),
        ("raspberry-pi-5", "Winograd", "fmla"),
        ("raspberry-pi-5", "int8 matmul", "sdot"),
        ("raspberry-pi-5", "int8 convolution", "sdot"),
        ("raspberry-pi-4", "int8 matmul", "smull"),
        ("graviton3", "int8 matmul", "smmla"),
        ("graviton3", "float16 matmul", "fmlal"),
        ("graviton3", "bfloat16 matmul", "bfmmla"),
    ],
)
def test_the_inner_loop_is_near_the_peak_in_llvms_model(target, layer, instruction):
    needs(shutil.which(estimate_loops.MCA), "Debian's llvm-22")
    artifact = estimate_loops.LAYERS[layer].compiled(target)
    found = estimate_loops.estimate(artifact, estimate_loops.CORES[target])
    assert found.instruction == instruction
    assert 0.85 <= found.share_of_peak <= 1.01
