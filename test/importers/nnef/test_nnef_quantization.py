"""graph.quant, stored codes, and the integer ops that they become."""

import re
import struct

import numpy as np
import pytest
import tract

import netkiln
from nnef_models import TRACT, load_model, write_model
from support import IMPORTER_PATHS, assert_same, runner

random = np.random.default_rng(0)


def linear(zero_point, scale, signed=False):
    return (
        f"zero_point_linear_quantize(zero_point = {zero_point}, scale = {scale}, bits = 8, "
        f"signed = {str(signed).lower()}, symmetric = false)"
    )


def rounded(x, zero_point, scale):
    codes = np.clip(np.floor(x / scale + 0.5) + zero_point, 0, 255)
    return np.float32((codes - zero_point) * scale)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize(
    ("expression", "spatial"), [("conv(x, w, b)", (1, 1)), ("linear(x, w, b)", ())]
)
def test_a_quantized_product_sums_integers(expression, spatial, path, tmp_path):
    """Scales are powers of two, so that the formula in floats is exact, ties included."""
    x = random.uniform(-5, 5, (50, 8, *spatial)).astype("f")
    w, scales = random.integers(-128, 128, (3, 8, *spatial), np.int8), [2**-6, 2**-7, 2**-8]
    b = np.float32([[0.25, -1, 0.125]])
    quant = {"x": linear(120, 2**-4), "w": linear(0, scales, True), "y": linear(99, 2**-3)}
    model = load_model(tmp_path, f"y = {expression};", {"x": x}, {"w": w, "b": b}, quant=quant)
    sums = rounded(x, 120, 2**-4).reshape(50, 8) @ w.reshape(3, 8).T * scales + b
    expected = rounded(sums, 99, 2**-3).reshape(50, 3, *spatial)
    assert_same(runner(model, path)({"x": x}), {"y": expected}, 0, 0)
    assert "kiln.quantized_" in model.mlir("optimized")


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("activations", [{}, {"x": linear(0, 0.1), "y": linear(0, 0.1)}])
def test_stored_codes_stay_bytes(activations, tuned, tmp_path):
    feeds = {"x": np.ones((1, 256, 4, 4), "f")}
    w = random.integers(0, 256, (256, 256, 3, 3), np.uint8)
    quant = {"w": linear(128, 0.01), **activations}
    model = load_model(tmp_path, "y = conv(x, w);", feeds, {"w": w}, quant=quant)
    model.compile(tuned=tuned).save(tmp_path / "m.vmfb")
    assert (tmp_path / "m.vmfb").stat().st_size < 1.2 * w.size


@pytest.mark.parametrize(
    ("codes", "algorithm", "expected"),
    [
        (np.uint8([0, 3, 255]), linear(3, 0.5), [-1.5, 0, 126]),
        (np.int8([-128, 0, 127]), linear(100, 1.0, True), [-228, -100, 27]),
        (np.uint8([0, 51, 255]), "linear_quantize(min = 1.0, max = 6.0, bits = 8)", [1, 2, 6]),
        (
            np.int8([-127, 0, 127]),
            "min_max_linear_quantize(min = -1.0, max = 3.0, bits = 8, signed = true, "
            "symmetric = true)",
            [-1, 1, 3],
        ),
    ],
)
def test_stored_codes_decode(codes, algorithm, expected, tmp_path):
    feeds = {"x": np.zeros(3, "f")}
    model = load_model(tmp_path, "y = x + w;", feeds, {"w": codes}, quant={"w": algorithm})
    assert_same(model.evaluate(feeds), {"y": np.float32(expected)})


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize(("preamble", "expected"), [("", [-1, 1, 3]), (TRACT, [-2, 0, 2])])
def test_ties_follow_the_dialect(preamble, expected, path, tmp_path):
    feeds, quant = {"x": np.float32([-1.5, 0.5, 2.5])}, {"y": linear(10, 1.0)}
    model = load_model(tmp_path, "y = copy(x);", feeds, preamble=preamble, quant=quant)
    assert runner(model, path)(feeds)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (linear(0, 1.0, signed=True), r"the codes are uint8, but graph\.quant says signed"),
        ("logarithmic_quantize(max = 1.0, bits = 8)", "does not say what stored codes mean"),
    ],
)
def test_ambiguous_codes_are_refused(algorithm, message, tmp_path):
    feeds, variables = {"x": np.zeros(3, "f")}, {"w": np.uint8([1, 2, 3])}
    with pytest.raises(netkiln.NetkilnError, match=message):
        load_model(tmp_path, "y = x + w;", feeds, variables, quant={"w": algorithm})


def write_blocks(path, shape, item_type):
    count = shape[0] * shape[1] // 32
    blocks = b"".join(
        np.float16(random.normal()).tobytes() + random.bytes(16) for _ in range(count)
    )
    header = struct.pack("<12I", len(blocks), 2, *shape, *[0] * 6, 2**32 - 1, item_type)
    path.write_bytes((b"\x4e\xef\x01\x00" + header).ljust(128, b"\0") + blocks)


@pytest.mark.parametrize("item_type", [0x54522040, 0x54523040])
def test_four_bit_blocks_are_read_as_tract_reads_them(item_type, tmp_path):
    x, w = random.standard_normal((2, 64), np.float32), np.zeros((3, 64), np.float32)
    write_model(
        tmp_path, "y = matmul(x, w, transposeB = true);", {"x": x}, {"w": w}, preamble=TRACT
    )
    write_blocks(tmp_path / "w.dat", w.shape, item_type)
    (y,) = tract.nnef().with_tract_transformers().load(tmp_path).into_runnable().run([x])
    assert_same(netkiln.load(tmp_path).evaluate({"x": x}), {"y": y.to_numpy()}, atol=1e-4)


@pytest.mark.parametrize(
    "product", ["matmul(x, w, transposeB = true)", "matmul(w, x, transposeB = true)"]
)
def test_four_bit_blocks_reach_the_kernel_packed(product, tmp_path):
    feeds, w = {"x": random.standard_normal((2, 64), np.float32)}, np.zeros((96, 64), np.float32)
    write_model(tmp_path, f"y = {product};", feeds, {"w": w}, preamble=TRACT)
    write_blocks(tmp_path / "w.dat", w.shape, 0x54522040)
    model = netkiln.load(tmp_path)
    assert not re.search("<(96x64|64x96)xf32>", model.mlir("kernels", target="x86-64-v3"))
    assert_same(netkiln.Session(model.compile()).run(feeds), model.evaluate(feeds), atol=1e-4)
